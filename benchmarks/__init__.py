"""`make bench`: the figures in docs/benchmarks.md, and the targets that they are held to."""

import liteemg.common  # noqa: F401  (before onnxruntime, whose telemetry it turns off)
