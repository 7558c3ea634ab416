"""The paper's experiments, the quickstart and the benchmarks. Run them through `make`."""
