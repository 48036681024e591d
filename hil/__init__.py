"""Build, run and compare: the toolchain, the simulator, targets and reports."""
