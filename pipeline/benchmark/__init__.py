"""Benchmarks: every agent on every task with every seed, and the report that compares them."""
