"""Render the Jinja templates."""

import re
import zlib
from functools import cache
from itertools import count
from math import prod
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemBytecodeCache, PackageLoader, StrictUndefined

from .kernel import round_up

_FOUR_BYTES = re.compile(r"ee\.(.*\.(ld|st)\.|.*\.qup|ldf|stf|ldxq|stxq|fft)")
_LABEL = re.compile(r"\.Llabel\d+")


def most_bytes(assembly: str) -> int:
    """An upper bound on the size of some assembly."""
    lines = (line.split("//")[0].strip() for line in assembly.splitlines())
    return sum(3 + bool(_FOUR_BYTES.match(line)) for line in lines if line and line[-1] != ":")


def _require(condition: object, what: str) -> str:
    assert condition, f"the template needs {what}"
    return ""


def _tidy(assembly: str) -> str:
    return "".join(line for line in assembly.splitlines(keepends=True) if line.strip())


def c_comment(text: object) -> str:
    """Text that cannot end a comment, start one, continue a line or form a trigraph."""
    return re.sub(r"[^ -~]|[*\\?]", "_", str(text))


@cache
def _environment() -> Environment:
    # Jinja checks each template's text, but not the settings and filters that it was compiled with.
    settings = zlib.crc32(Path(__file__).read_bytes())
    environment = Environment(
        bytecode_cache=FileSystemBytecodeCache(pattern=f"liteemg-{settings:08x}-%s"),
        loader=PackageLoader("liteemg.templates", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    labels = count()
    environment.globals.update(
        label=lambda: f".Llabel{next(labels)}",
        most_bytes=most_bytes,
        require=_require,
        round_up=round_up,
    )
    environment.filters.update(comment=c_comment, product=prod, tidy=_tidy)
    return environment


@cache
def exists(template: str) -> bool:
    return template in _environment().list_templates()


def render(template: str, /, **variables: Any) -> str:
    text = _environment().get_template(template).render(variables)
    # Number the labels afresh, so that the same code is always the same text.
    labels: dict[str, str] = {}
    prefix = f".L{variables.get('name')}_"
    text = _LABEL.sub(lambda found: labels.setdefault(found[0], f"{prefix}{len(labels)}"), text)
    is_kernel_assembly = template.startswith("kernels/") and template.endswith(".S.j2")
    return _tidy(text) if is_kernel_assembly else re.sub(r"\n{3,}", "\n\n", text)
