"""The compiler: from an ONNX file to C and assembly for the ESP32-S3."""

import liteemg.common  # noqa: F401  (before onnxruntime, whose telemetry it turns off)
