"""What the two commands share: their settings, and errors as one line and an exit status."""

import gc
import sys
from importlib import import_module

import typer

from liteemg.common.errors import InputError, LiteEmgError


def application(summary: str, command_modules: list[str]) -> typer.Typer:
    """The commands of the named modules of this folder, each of which has an `app`."""
    app = typer.Typer(
        help=summary,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in command_modules:
        app.add_typer(import_module(f".{name}", __package__).app)
    return app


def run(summary: str, command_modules: list[str]) -> None:
    gc.set_threshold(50_000)  # or a tenth of a short command goes on searching for cycles
    bytes(30 << 20)  # once it has freed so large a block, glibc keeps memory for NumPy's next array
    try:
        application(summary, command_modules)()
    except (LiteEmgError, OSError) as error:
        path = getattr(error, "filename", None)
        text = f"{path}: {error.strerror}" if isinstance(error, OSError) and path else error
        print(f"error: {text}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", InputError.exit_status))
