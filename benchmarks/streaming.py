"""Builds with a hop: from a window's last sample to its decision."""

from liteemg.cli.tables import kilobytes, print_table
from liteemg.codegen.options import Options
from liteemg.hil.verify import verify

from .cases import build_of, case, verdict

# The model, the hop, the cores, and the target in ms.
TARGETS = (
    ("liteemg_fm", 960, 1, 200),
    ("liteemg_fm", 960, 2, 130),
    ("small", 960, 1, 20),
    ("gate", 60, 1, None),
    ("espdl_tcn", 4, 1, None),
)


def run() -> bool:
    print("Simulated, at 240 MHz on board n16r8, from cold caches. Two cores are a best case.")
    rows, passed = [], True
    for name, hop, cores, most_ms in TARGETS:
        if not (found := case(name)):
            continue
        report = verify(build_of(found, Options(cores=cores, hop=hop)), found.test, count=2)
        exact = report.bit_exact and all(c.passed for c in report.checks if c.name == "streaming")
        times = report.streaming_latency_ms, report.hop_work_ms, report.latency_ms
        met = exact and (not most_ms or (report.streaming_latency_ms or most_ms + 1) <= most_ms)
        passed &= met
        memory = kilobytes(report.sram_bytes), kilobytes(report.psram_bytes)
        figures = str(hop), str(cores), str(most_ms or ""), *(f"{ms:,.2f}" for ms in times)
        rows.append((name, *figures, *memory, "yes" if exact else "NO", verdict(met)))
    times_headings = ">target", ">last sample ms", ">work in a hop ms", ">whole window ms"
    memory_headings = ">SRAM KB", ">PSRAM KB"
    print_table(("model", ">hop", ">cores", *times_headings, *memory_headings, "exact", ""), rows)
    return passed
