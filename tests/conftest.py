import liteemg.common  # noqa: F401  (before onnxruntime, whose telemetry it turns off)
