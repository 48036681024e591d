"""A report's main figures in words, for the terminal and the page alike."""

from collections.abc import Iterator

from .report import Report


def size(count: int) -> str:
    return f"{count / 1024:,.1f} KB"


def verdict(report: Report) -> str:
    if failed := [check.name for check in report.checks if not check.passed]:
        return f"FAILED on {report.target}: {', '.join(failed)}"
    latency = f", {report.latency_ms:,.3f} ms ({report.timing})" if report.latency_ms else ""
    return f"PASSED on {report.target}: bit-exact{latency}"


def facts(report: Report) -> Iterator[tuple[str, str]]:
    manifest = report.build.manifest
    cores = "one core" if manifest.cores == 1 else "two cores"
    yield "build", f"{manifest.name} {manifest.digest}, for {manifest.board.name} on {cores}"
    inputs = f"{report.count:,} run on {report.target}"
    if report.evaluated_count > report.count:
        inputs += f"; all {report.evaluated_count:,} in the integer reference, for the accuracy"
    yield "inputs", inputs
    if report.latency_ms:
        latency = f"{report.latency_ms:,.3f} ms, {report.timing}: {report.cycles:,} cycles"
        rate = f", {report.macs_per_cycle:.2f} MAC/cycle" if report.macs else ""
        yield "latency", f"{latency}{rate} (median of {report.timed_count}, from cold caches)"
    pytorch = f", {report.reference_ms:,.3f} ms in the reference" if report.reference_ms else ""
    yield "float", f"{report.float_ms:,.3f} ms in onnxruntime{pytorch}, measured on this host"
    memory = {"SRAM": report.sram_bytes, "PSRAM": report.psram_bytes, "flash": report.flash_bytes}
    yield "memory", ", ".join(f"{size(count)} of {kind}" for kind, count in memory.items())
    buffers = {"SRAM": report.io_sram_bytes, "PSRAM": report.io_psram_bytes}
    places = [f"{size(count)} in {kind}" for kind, count in buffers.items() if count]
    yield "buffers", f"the caller's inputs and outputs add {' and '.join(places)}"
    if report.accuracy_float is not None:
        accuracy = f"{report.accuracy_int8:.2%} in INT8, {report.accuracy_float:.2%} in float"
        yield "accuracy", f"{accuracy}; top-1 agrees on {report.top1_agreement:.2%}"
