"""Servers and helpers for the tests. The demo and the benchmarks use them too."""
