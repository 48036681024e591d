"""Plain tables that read the same in a terminal and in a CI log."""

from collections.abc import Iterable, Sequence


def kilobytes(count: int) -> str:
    return f"{count / 1024:,.1f}" if count else "0"


def _short(name: str) -> str:
    """Cut the middle out of a long name, leaving a pattern that --wide accepts."""
    return name if len(name) <= 44 else f"{name[:27]}*{name[-16:]}"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A heading that starts with ">" marks a column that is aligned to the right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading.lstrip(">"), justify="right" if heading[:1] == ">" else "left")
    for row in rows:
        table.add_row(*map(Text, (_short(row[0]), *row[1:])))
    # Wide enough that no cell is ever cut.
    Console(width=1000).print(table)
