//! Real API servers and fault proxies for tests, the demo and the benchmark.
