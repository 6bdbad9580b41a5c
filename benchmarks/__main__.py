"""The benchmark runner: `python -m benchmarks [NAME ...]` prints Markdown tables (default: all)."""

import importlib
import sys

BENCHMARK_NAMES = (
    "versus",
    "tour",
    "classroom",
    "hall",
    "uploads",
    "deletion",
    "library",
    "fitting",
    "input_mutations",
)

for benchmark_name in sys.argv[1:] or BENCHMARK_NAMES:
    module = importlib.import_module(f"benchmarks.{benchmark_name}")
    print(f"## {module.__doc__.splitlines()[0]}\n", flush=True)
    module.main()
