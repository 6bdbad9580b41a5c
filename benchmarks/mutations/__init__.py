"""Mutation testing of `check_model`: `python -m benchmarks.mutations`."""
