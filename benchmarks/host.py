"""The commands' own time and memory on this machine."""

import os
import subprocess
import sys
from pathlib import Path
from time import perf_counter

import numpy as np

from liteemg.cli.tables import print_table

from .cases import WORK, case, verdict

LITEEMG = Path(sys.executable).with_name("liteemg")


def _cost(*arguments: object) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak GB, which is never less than this process has."""
    start = perf_counter()
    process = subprocess.Popen([LITEEMG, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"liteemg {arguments} failed"
    return perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20


def run() -> bool:
    print(f"Measured on this host, with {os.cpu_count()} cores.")
    jobs: list[tuple[str, float | None, tuple[object, ...]]] = [("--help", 0.3, ("--help",))]
    build = WORK / "host"
    for name, seconds in (("gate", 3), ("mlperf_kws_dscnn", 3), ("liteemg_fm", 30)):
        if found := case(name):
            compiling = "compile", found.model, "-o", build, "--calibration"
            jobs.append((f"compile {name}", seconds, (*compiling, found.calibration)))
            if name == "liteemg_fm":
                many = WORK / "many.npy"
                np.save(many, np.resize(np.load(found.test)["x"], (1000, 10, 6000)))
                jobs.append(
                    ("compare it on 1,000 windows", 60, ("compare", build, "--inputs", many))
                )
            elif name == "gate":
                many = WORK / "many_gate.npy"
                np.save(many, np.tile(np.load(found.test)["x"][:200], (10, 1, 1)))
                jobs.append(("the same, with ten times the samples", None, (*compiling, many)))
    rows, passed = [], True
    for name, most_seconds, arguments in jobs:
        wall, cpu, gigabytes = _cost(*arguments)
        met = wall <= (most_seconds or wall) and gigabytes <= 2
        passed &= met
        target = f"{most_seconds:g}" if most_seconds else ""
        rows.append((name, f"{wall:.2f}", target, f"{cpu:.1f}", f"{gigabytes:.2f}", verdict(met)))
    print_table(("command", ">seconds", ">target", ">CPU seconds", ">GB, at most", ""), rows)
    return passed
