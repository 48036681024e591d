"""Patterns such as "clinic/{subject}/{label}_{repetition}.csv", and what they read in a name."""

import glob
import re
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path

from liteemg.common.errors import InputError

from .recording import canonical, natural

IDS = ("repetition", "session", "subject")
FIELDS = (*IDS, "label")
WILDCARDS = {"*": "[^/]*", "**/": ".*?"}
SHORTEST, LONGEST, NUMBER = "[^/]+?", "[^/]+", r"(?<!\d)\d+(?!\d)"
OUTSIDE_NUMBER = r"(?!(?<=\d)\d)"  # so that *{subject} does not read 11 as 1


class FilePattern:
    def __init__(self, text: str) -> None:
        text = Path(text).expanduser().as_posix()
        stem, *suffix = re.split(r"(\.[A-Za-z]+)$", text)
        self.text, self.suffix = text, "".join(suffix)
        self.parts = re.split(r"(\{\w*\}|\*\*/|\*)", stem)
        if odd := [p for p in self.parts[1::2] if p not in WILDCARDS and p[1:-1] not in FIELDS]:
            raise InputError(f"{text} has {odd[0]}. Use one of {', '.join(FIELDS)}.")
        # Beside a label, an id is a number if it can be: open_hand_1 is not "open" and "hand_1".
        ids = [field for field in IDS if {f"{{{field}}}", "{label}"} <= set(self.parts)]
        self.readings = [
            [
                self._expression(dict.fromkeys(numeric, NUMBER) | {"label": label})
                for label in (SHORTEST, LONGEST)
            ]
            for count in reversed(range(len(ids) + 1))
            for numeric in combinations(ids, count)
        ]

    def names(self, folder: Path) -> list[str]:
        """The files that may match, with their extension in any letter case."""
        wildcards = ""
        for position, part in enumerate(self.parts):
            if position % 2 == 0:
                wildcards += glob.escape(part)
            elif part == "**/" or not wildcards.endswith("*"):
                wildcards += part if part in WILDCARDS else "*"
        wildcards += re.sub(r"\w", lambda c: f"[{c[0].lower()}{c[0].upper()}]", self.suffix)
        names = glob.glob(wildcards, root_dir=folder, recursive=True)  # noqa: PTH207
        return sorted((Path(name).as_posix() for name in names), key=natural)

    def fields(self, name: str) -> dict[str, str] | None:
        """What the name says, or None if it does not match."""
        for reading in self.readings:
            short, long = (expression.fullmatch(name) for expression in reading)
            if short and long:
                if short.groupdict() != long.groupdict():
                    raise InputError(
                        f"The label of {name} could be {short['label']!r} or {long['label']!r}. "
                        f"Spell out more of {self.text}, or give each label a folder."
                    )
                return {field: canonical(value) for field, value in short.groupdict().items()}
        return None

    def _expression(self, shapes: Mapping[str, str]) -> re.Pattern[str]:
        expression = ""
        for position, part in enumerate(self.parts):
            around = self.parts[position - 1 : position + 2] if position else []
            if not part and len(around) == 3 and "*" in around:
                expression += OUTSIDE_NUMBER
            elif position % 2 == 0 or part in WILDCARDS:
                expression += WILDCARDS.get(part) or re.escape(part)
            elif f"<{(field := part[1:-1])}>" in expression:
                expression += f"(?P={field})"
            else:
                expression += f"(?P<{field}>{shapes.get(field, SHORTEST)})"
        return re.compile(f"{expression}(?i:{re.escape(self.suffix)})")
