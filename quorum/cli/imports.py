"""Importing the heavy part of the package from a command."""

import gc
from functools import cache
from importlib import import_module


@cache
def preload(module: str) -> None:
    """Import a module, and hide all that exists by then from the garbage collector.

    Modules live as long as the process, yet searching torch's for cycles takes a third of a short command's time: while
    they load, at every full collection, and on exit.
    """
    gc.disable()
    try:
        import_module(module)
    finally:
        gc.freeze()
        gc.enable()
