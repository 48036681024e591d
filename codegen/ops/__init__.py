"""One file for each operator: its match, its quantising, its reference and its kernel."""

from importlib import import_module
from pkgutil import iter_modules


def import_all() -> None:
    """Let each file register its rules and its kinds of arithmetic."""
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
