"""ONNX nodes that are restated as other ONNX nodes, before any is matched to a kernel."""
