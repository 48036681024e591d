"""Run the named benchmarks, or all of them. The exit status is 1 if a target is missed."""

import sys
from importlib import import_module

BENCHMARKS = ("models", "streaming", "application", "accuracy", "width", "peers", "host")

results = []
for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n== {name}")
    results.append(import_module(f".{name}", __package__).run())
sys.exit(not all(results))
