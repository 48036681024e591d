"""`make bench`: the figures in docs/benchmarks.md, and the targets that they are held to."""
