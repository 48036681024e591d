"""A short, seeded run of libFuzzer on the frame parser. LITEEMG_FUZZ_RUNS asks for a longer one."""

import os
import subprocess
from pathlib import Path

from liteemg.hil.harness import RUNTIME

RUNS = int(os.environ.get("LITEEMG_FUZZ_RUNS", 20_000))


def fuzz(parser, folder):
    flags = ["-O1", "-g", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
    sources = [Path(__file__).with_name("fuzz_frame.c"), parser]
    subprocess.run(
        ["clang-22", *flags, f"-I{RUNTIME}", *sources, "-o", folder / "fuzz"], check=True
    )
    settings = ["-seed=1", f"-runs={RUNS}", "-max_len=800", "-len_control=0", "-timeout=60"]
    return subprocess.run([folder / "fuzz", *settings], cwd=folder, capture_output=True, text=True)


def test_the_frame_parser_survives(tmp_path):
    result = fuzz(RUNTIME / "hil_frame.c", tmp_path)
    assert result.returncode == 0, result.stderr[-3000:]
    assert f"Done {RUNS} runs" in result.stderr


def test_the_fuzzer_finds_a_bound_that_is_off_by_one(tmp_path):
    text = (RUNTIME / "hil_frame.c").read_text()
    faulty = tmp_path / "faulty.c"
    faulty.write_text(text.replace("size < decoder->capacity", "size <= decoder->capacity"))
    assert "heap-buffer-overflow" in fuzz(faulty, tmp_path).stderr
