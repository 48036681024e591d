"""From recordings to a trained PyTorch model and its ONNX file."""

import liteemg.common  # noqa: F401  (before onnxruntime, whose telemetry it turns off)
