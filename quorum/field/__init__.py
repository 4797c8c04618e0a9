"""One embedding field, and its four consumers: flow_prior, topology, residual and stability."""
