"""The presets, installed as `quorum.presets` so that they are found outside a checkout."""
