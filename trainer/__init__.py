"""From recordings to a trained PyTorch model and its ONNX file."""
