"""`hil boards` and `hil stress`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from liteemg.codegen.options import Options
from liteemg.common.errors import TargetError

from .verify import Wait

app = typer.Typer()


@app.command()
def boards(
    ble: Annotated[bool, Option("--ble", help="Scan for devices over BLE instead.")] = False,
) -> None:
    """List the attached boards, without disturbing them."""
    from liteemg.hil.boards import attached_boards

    from .tables import print_table

    rows: list[tuple[str, ...]]
    if ble:
        from liteemg.hil.ble_port import nearby_devices

        headings, rows = ["target", "name"], [*nearby_devices()]
    else:
        headings = ["target", "serial number", "USB", "kind", "state"]
        rows = [
            (b.port, b.serial_number or "", b.usb_id, b.kind, "in use" if b.in_use else "free")
            for b in attached_boards()
        ]
    if rows:
        print_table(headings, rows)
    else:
        print("No device is advertising." if ble else "No USB serial port is attached.")


@app.command()
def stress(
    target: Annotated[str, Option(help="A board's port, serial number or URL; or sim.")],
    board: Annotated[str, Option(help="A profile's name, or a TOML file.")] = Options.board,
    seconds: Annotated[float, Option(help="How long to run each of the five stages.")] = 60,
    wait: Wait = 0,
    junit: Annotated[Path | None, Option(help="Write the stages to this JUnit file.")] = None,
) -> None:
    """Qualify a board's supply, its preload and its two cores. This replaces its firmware.

    Exit status: 0 passed, 1 a stage failed, 2 bad input, 3 no toolchain, board or link.
    """
    from liteemg.hil.report import check_destinations, write_failure, write_junit
    from liteemg.hil.stress import stress

    check_destinations([junit], Path(board), Path(board))
    checks = []
    try:
        for check in stress(target, board, seconds, wait):
            print(check, flush=True)
            checks.append(check)
    except TargetError as error:
        write_failure(None, junit, target, error)
        raise
    if junit:
        write_junit(junit, "stress", checks, {"target": target})
    raise typer.Exit(0 if all(check.passed for check in checks) else 1)
