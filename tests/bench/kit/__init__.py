"""What the benchmarks share, on top of the rig of the end-to-end tests."""
