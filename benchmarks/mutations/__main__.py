"""Prints a Markdown table of `check_model`'s results, and each mutant that it did not fail."""

import argparse
from collections import Counter

import torch

from benchmarks.mutations.runner import run_style
from benchmarks.mutations.styles import HELD_OUT_STYLES, TUNING_STYLES

COLUMNS = ("crashed", "equivalent", "failed", "inconclusive", "passed")


def format_row(style: str, original_status: str, counts: Counter[str]) -> str:
    kept_count = sum(counts[column] for column in COLUMNS[2:])
    cells = [str(counts[column]) for column in COLUMNS[:2]]
    cells += [f"{counts[column]} ({counts[column] / kept_count:.1%})" for column in COLUMNS[2:]]
    return f"| {style} | {original_status} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mutations")
    parser.add_argument("styles", nargs="*", choices=TUNING_STYLES + HELD_OUT_STYLES)
    parser.add_argument("--sample-size", type=int, help="mutants to check for each style")
    parser.add_argument("--all", action="store_true", help="also list the mutants that failed")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(f"| style | original | {' | '.join(COLUMNS)} |\n{'| --- ' * (len(COLUMNS) + 2)}|")
    totals, lines = Counter[str](), []
    for style in arguments.styles or TUNING_STYLES + HELD_OUT_STYLES:
        result = run_style(style, arguments.sample_size)
        counts = Counter(result.discarded + [diagnosis.status for _, diagnosis in result.diagnoses])
        totals += counts
        print(format_row(style, result.original.status, counts), flush=True)
        lines += [
            f"- {diagnosis.headline} {style}, `{description}`"
            for description, diagnosis in result.diagnoses
            if arguments.all or not diagnosis.faults
        ]
    print(format_row("all", "", totals), "", *sorted(lines), sep="\n")


main()
