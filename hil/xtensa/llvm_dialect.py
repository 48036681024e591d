"""Rewrite assembly, written for Espressif's GNU as or by clang, into what llvm-mc gets right."""

import re

from .encoder import pie_macros

# clang writes a function's literals before it switches to the function's section, and llvm-mc
# files them under whichever section is current.
_EARLY_LITERALS = re.compile(
    r"((?:^\t\.literal \.LCPI.*\n)+)((?:.*\n)*?\t\.type\t.*@function\n)", re.M
)
_SECTION = re.compile(r"\.(?:push)?section\s+\"?(\.(?:text|iram1)[\w.$]*)")
# A statement's start and label. A quote further on might mean that this is the inside of a string.
_STATEMENT = r'((?:^|;)(?!.*")[ \t]*(?:[\w.$]+:[ \t]*)?)'
_REWRITES = [
    (re.compile(_STATEMENT + pattern, re.M), r"\1" + replacement)
    for pattern, replacement in [
        (r"\.align\b", ".balign"),
        # llvm-mc takes a symbol with an offset only in brackets.
        (r"(movi[ \t]+\w+[ \t]*,)[ \t]*([A-Za-z_.][\w.$]*[ \t]*[-+][^;#\n]*)", r"\2 (\3)"),
        (r"\.word\b", ".long"),
        (r"\.(?:begin|end)[ \t]+no-transform", ""),
        # Debian's linker is for a core without windows, and cannot relocate these calls.
        (r"call(4|8|12)[ \t]+(?!\.L|\d)([^\s;#]+)", r"movi a\2, \3; callx\2 a\2"),
    ]
]


def for_llvm(assembly: str) -> str:
    """The same program in llvm-mc's dialect."""
    assembly = _EARLY_LITERALS.sub(r"\2\1", assembly)
    for pattern, replacement in _REWRITES:
        assembly = pattern.sub(replacement, assembly)
    sections = dict.fromkeys([".text", *_SECTION.findall(assembly)])
    # llvm-mc aligns no literal section, and gives a code section without flags none.
    aligned = "".join(
        f'.section {name},"ax",@progbits\n.balign 4\n'
        for section in sections
        for name in (_literal_section(section), section)
    )
    return f"{pie_macros(assembly)}{aligned}.text\n{assembly}"


def _literal_section(section: str) -> str:
    if section.startswith(".text"):
        return ".literal" + section.removeprefix(".text")
    return section.removesuffix(".literal") + ".literal"
