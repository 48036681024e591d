"""Imports run one way, as docs/architecture.md says."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "common": set(),
    "codegen": {"common"},
    "trainer": {"common", "torch"},
    "hil": {"common", "codegen"},
    "cli": {"common", "codegen", "hil", "trainer"},
}


def imported(path):
    """Our top folders, and torch, that a file imports by their absolute names."""
    names = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return {name.removeprefix("liteemg.").split(".")[0] for name in names} & {*MAY_IMPORT, "torch"}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_folder_imports_only_what_it_may(folder):
    found = {path: imported(path) for path in (ROOT / folder).rglob("*.py")}
    assert found
    assert {path: names for path, names in found.items() if names - MAY_IMPORT[folder]} == {}


def test_readers_need_no_torch():
    readers = list((ROOT / "trainer" / "readers").glob("*.py"))
    assert readers
    assert [path for path in readers if "torch" in imported(path)] == []
