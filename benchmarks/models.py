"""Whole models in the simulator, against their targets and the best published times."""

from dataclasses import dataclass
from math import inf

from liteemg.cli.tables import kilobytes, print_table
from liteemg.codegen.options import Options
from liteemg.hil.report import Report
from liteemg.hil.verify import verify

from .cases import build_of, case, verdict


@dataclass(frozen=True)
class Target:
    model: str
    published_ms: float | None = None
    most_ms: float = inf
    most_kb: float = 250
    cores: int = 1
    sram_kb: float | None = None
    through: str = ""  # time only the layers up to the last whose kernel starts with this


TARGETS = (
    Target("liteemg_fm", 16_912, 450),
    Target("liteemg_fm", 5_928, 320, through="conv"),
    Target("liteemg_fm", 72, 24, through="spectrogram"),
    Target("liteemg_fm", 16_912, 450, most_kb=180, sram_kb=180),
    Target("liteemg_fm", 16_912, 260, cores=2),
    Target("liteemg_fm", 5_928, 170, cores=2, through="conv"),
    Target("gate", 98.2, 6, most_kb=40),
    Target("mlperf_kws_dscnn", 16.4, 2.5),
    Target("mlperf_kws_dscnn/qdq", 16.4, 2.5),
    Target("tflm_person_detect/qdq", 47, 9),
    Target("mlperf_resnet8", 101, 7),
    Target("mlperf_resnet8/qdq", 101, 7),
    Target("mobilenet_v2", 1_310, 300),
    Target("mobilenet_v2", 867, 200, cores=2),
    Target("mlperf_vww_mobilenet", 111),
    Target("mlperf_vww_mobilenet/qdq", 111),
    Target("mlperf_ad_autoencoder"),
    Target("mlperf_streaming_wakeword/qdq"),
    Target("zoo_mnist"),
    Target("ecgformer"),
)


def _milliseconds(report: Report, through: str) -> float:
    if not through:
        return report.latency_ms or inf
    last = max(i for i, layer in enumerate(report.layers) if layer.kernel.startswith(through))
    return sum(layer.ms or 0 for layer in report.layers[: last + 1])


def run() -> bool:
    print("Simulated, at 240 MHz on board n16r8, from cold caches. Two cores are a best case.")
    reports: dict[tuple[str, Options], Report] = {}
    rows, passed = [], True
    for target in TARGETS:
        if not (found := case(target.model)):
            continue
        options = Options(cores=target.cores, sram_kb=target.sram_kb)
        if (key := (target.model, options)) not in reports:
            reports[key] = verify(build_of(found, options), found.test, count=2)
        report = reports[key]
        ms = _milliseconds(report, target.through)
        met = (
            report.bit_exact and ms <= target.most_ms and report.sram_bytes <= target.most_kb * 1024
        )
        passed &= met
        published = target.published_ms
        rows.append(
            (
                f"{target.model} to {target.through}" if target.through else target.model,
                str(target.cores),
                f"{ms:,.2f}",
                "" if target.most_ms == inf else f"{target.most_ms:g}",
                f"{published:,g}" if published else "",
                f"{published / ms:.1f}" if published else "",
                "" if target.through else f"{report.macs_per_cycle:.1f}",
                kilobytes(report.sram_bytes),
                kilobytes(report.psram_bytes),
                "yes" if report.bit_exact else "NO",
                verdict(met),
            )
        )
    headings = "model", ">cores", ">ms", ">target", ">published", ">times", ">MAC/cycle"
    print_table((*headings, ">SRAM KB", ">PSRAM KB", "bit-exact", ""), rows)
    return passed
