"""What the two commands share: their settings, and errors as one line and an exit status."""

import gc
import io
import re
import sys
from importlib import import_module

import typer

from liteemg.common.errors import InputError, LiteEmgError
from liteemg.common.heap import keep_freed_memory


def application(summary: str, command_modules: list[str]) -> typer.Typer:
    """The commands of the named modules of this folder, each of which has an `app`."""
    app = typer.Typer(
        help=summary,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_common_options)
    for name in command_modules:
        app.add_typer(import_module(f".{name}", __package__).app)
    _summarise(app)
    return app


def _summarise(app: typer.Typer) -> None:
    """List each command with its whole first sentence, which would otherwise be cut at one line."""
    for command in app.registered_commands:
        command.short_help = re.split(r"(?<=\.)\s", command.callback.__doc__ or "")[0]
    for group in filter(None, (each.typer_instance for each in app.registered_groups)):
        _summarise(group)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("liteemg", version("liteemg"))
        raise typer.Exit


def _common_options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, help="Show the version and exit."
    ),
) -> None:
    pass


def run(summary: str, command_modules: list[str]) -> None:
    gc.set_threshold(50_000)  # or a tenth of a short command goes on searching for cycles
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a log may lack the letters of a user's names
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        application(summary, command_modules)()
    except (LiteEmgError, OSError) as error:
        path = getattr(error, "filename", None)
        text = f"{path}: {error.strerror}" if isinstance(error, OSError) and path else error
        print(f"error: {text}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", InputError.exit_status))
