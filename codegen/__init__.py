"""The compiler: from an ONNX file to C and assembly for the ESP32-S3."""
