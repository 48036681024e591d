"""Names and numbers as the terminal, the page and the reports show them."""

import re

_NAME_WIDTH = 44


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: object) -> str:
    """Without control characters, which XML cannot hold and a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "\ufffd", str(text))


def short_name(name: str) -> str:
    """With stars for what is left out, so that --wide still accepts it.

    TensorFlow joins the names of all that it fused, in hundreds of characters.
    """
    first = name.split(";")[0] or name
    kept = first if len(first) <= _NAME_WIDTH else f"*{first[1 - _NAME_WIDTH :]}"
    return printable(kept if first == name else f"{kept}*")
