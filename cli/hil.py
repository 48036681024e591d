"""The `hil` command."""

from .entry import run

COMMAND_MODULES: list[str] = ["verify", "boards", "enrol", "stream", "run"]


def main() -> None:
    run("Run builds on a simulated or real ESP32-S3, and check them.", COMMAND_MODULES)
