"""What the tests and the benchmarks both use to run Skewlight beside real servers."""
