"""Plain tables that read the same in a terminal and in a CI log."""

from collections.abc import Iterable, Sequence

from liteemg.common.wording import printable


def kilobytes(count: int) -> str:
    return f"{count / 1024:,.1f}" if count else "0"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A heading that starts with ">" marks a column that is aligned to the right."""
    from rich.cells import cell_len  # rich's own tables take seconds for an unrolled model

    lines = [[each.lstrip(">") for each in headings], *(list(map(printable, row)) for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])

    def padded(cell: str, heading: str, width: int) -> str:
        space = " " * (width - cell_len(cell))
        return space + cell if heading.startswith(">") else cell + space

    aligned = ("   ".join(map(padded, line, headings, widths, strict=True)) for line in lines)
    print("\n".join(line.rstrip() for line in aligned))
