"""The `liteemg` command."""

from .entry import run

COMMAND_MODULES: list[str] = ["compile", "plan", "ops", "data", "train", "adapt", "imu", "compare"]


def main() -> None:
    run("Train EMG models and compile ONNX graphs for the ESP32-S3.", COMMAND_MODULES)
