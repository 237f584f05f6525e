"""A sealed bench for proxies, shared by the benchmarks and by the tests that use real programs."""
