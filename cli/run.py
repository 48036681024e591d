"""`hil run`: a bare program in the simulator."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from liteemg.hil.sim import CycleSplit

app = typer.Typer()


@app.command()
def run(
    program: Annotated[Path, typer.Argument(help="An ELF file built for the simulator.")],
    board: Annotated[str, typer.Option(help="n16r8, n8r8, n8, or a TOML profile.")] = "n16r8",
    profile: Annotated[
        bool, typer.Option("--profile", help="Show each function's cycles, by kind.")
    ] = False,
    trap_unaligned: Annotated[
        bool,
        typer.Option("--trap-unaligned", help="Stop at a vector access that is not aligned."),
    ] = False,
    cycle_limit: Annotated[
        int | None,
        typer.Option(help="Stop this many cycles after the last input.  [default: 10^10]"),
    ] = None,
) -> None:
    """Run a program on the simulated ESP32-S3.

    It has this command's standard input and output; the timing goes to standard error.
    """
    from liteemg.codegen.boards import load_board
    from liteemg.hil.sim import DEFAULT_CYCLE_LIMIT, run_program

    chip = load_board(board)
    result = run_program(
        program,
        chip,
        stdin=None,
        cycle_limit=DEFAULT_CYCLE_LIMIT if cycle_limit is None else cycle_limit,
        trap_unaligned=trap_unaligned,
        profile=profile,
    )
    if result.profile is not None:
        _print_profile(result.profile)
    typer.echo(
        f"exit code {result.exit_code} after {result.cycles:,} cycles: "
        f"{result.cycles / chip.cpu_mhz / 1000:.3f} ms at {chip.cpu_mhz} MHz, simulated",
        err=True,
    )
    raise typer.Exit(int(result.exit_code != 0))


def _print_profile(functions: dict[str, CycleSplit]) -> None:
    from dataclasses import astuple

    from rich.console import Console
    from rich.table import Column, Table

    kinds = ("cycles", "issue", "interlock", "branch", "memory")
    columns = [Column(kind, justify="right", no_wrap=True) for kind in kinds]
    table = Table(Column("function", overflow="fold"), *columns, box=None)
    for name, split in functions.items():
        table.add_row(name, *(f"{cycles:,}" for cycles in (split.total, *astuple(split))))
    Console(stderr=True, markup=False, emoji=False).print(table)
