"""`quorum doctor`."""

from dataclasses import asdict

from typer import Exit

from quorum.cli.imports import preload
from quorum.cli.options import AsJson
from quorum.cli.terminal import show, show_json


def command(as_json: AsJson = False) -> None:
    """Check the install: kernels, device, models and extras. Downloads nothing."""
    preload("quorum.pipeline.health")
    from quorum.pipeline.health import examine

    health = examine()
    if as_json:
        show_json(asdict(health))
    else:
        show(f"QUORUM {health.version} on {health.system}")
        show("Libraries: " + ", ".join(f"{name} {version}" for name, version in health.libraries.items()))
        show(f"Device: {health.device}{f' ({health.gpu})' if health.gpu else ''}; threads: {health.threads}")
        show(f"Backend: {health.backend}")
        for title, checks in (("Kernels", health.kernels), ("Models", health.models), ("Extras", health.extras)):
            show(f"{title}:")
            for name, check in checks.items():
                show(f"  {name}: {check.detail}")
        show("Ready." if health.ok else "Not ready: the kernels do not run.")
    if not health.ok:
        raise Exit(1)
