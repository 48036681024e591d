"""`liteemg ops`."""

from textwrap import fill

import typer

app = typer.Typer()


@app.command("ops")
def ops_command(
    markdown: bool = typer.Option(False, "--markdown", help="Print the manual's table."),
) -> None:
    """List the ONNX operators that compile, with their limits."""
    from liteemg.codegen.operators import markdown_table, supported_operators

    if markdown:
        print(markdown_table())
        return
    operators = supported_operators()
    width = max(map(len, operators)) + 2
    for op, note in operators.items():
        print(fill(op.ljust(width) + note, 100, subsequent_indent=" " * width))
