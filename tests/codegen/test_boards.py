from dataclasses import asdict, replace

import pytest

from liteemg.codegen.boards import PROFILES, Board, board_names, load_board
from liteemg.common.errors import InputError

PROFILE = (PROFILES / "n16r8.toml").read_text()


def test_built_in_profiles_match_their_module_names():
    sizes = {name: load_board(name) for name in board_names()}
    assert {name: (b.flash_bytes >> 20, b.psram_bytes >> 20) for name, b in sizes.items()} == {
        "n16r8": (16, 8),
        "n8r8": (8, 8),
        "n8": (8, 0),
    }
    assert all(Board(**asdict(board)) == board for board in sizes.values())


def test_a_profile_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "my board.toml"
    path.write_text(PROFILE, encoding="utf-8-sig", newline="\r\n")
    assert load_board(str(path)) == replace(load_board("N16R8"), name="my board")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format_version = 1", "format_version = 2", "format_version 2 .* upgrade"),
        ("cpu_mhz = 240", "cpu_mhz = 240.0", "cpu_mhz is 240.0; use one of 80, 160, 240"),
        ("cpu_mhz = 240", "cpu_mz = 240", "unknown key 'cpu_mz'"),
        ("cpu_mhz = 240", "", "lacks cpu_mhz"),
        ("cpu_mhz = 240", "cpu_mhz: 240", "not TOML"),
        ("cpu_mhz = 240", "cpu_mhz = 240\nname = 3", "name must be text"),
        ("65_536", "64", "dcache_bytes is 64"),
        ("= 170", "= 0", "psram_line_cycles is 0"),
    ],
)
def test_a_bad_profile_is_refused_by_its_cause(tmp_path, old, new, message):
    path = tmp_path / "board.toml"
    path.write_text(PROFILE.replace(old, new))
    with pytest.raises(InputError, match=message):
        load_board(str(path))


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match="n16r8, n8, n8r8"):
        load_board("n4")
