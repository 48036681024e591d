"""The ESP32-S3's instruction set, and the cross build that targets it."""
