"""Running `check_model` on the mutants of one style."""

import random
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import vitcore
from benchmarks.mutations.equivalence import EquivalenceRule
from benchmarks.mutations.operators import generate_mutants
from vitcore.checks.diagnosis import Diagnosis


@dataclass
class StyleResult:
    original: Diagnosis
    discarded: list[str] = field(default_factory=list)  # the reason for each
    diagnoses: list[tuple[str, Diagnosis]] = field(default_factory=list)  # by mutant description


def build_module(source: str) -> tuple[Any, tuple[int, int]]:
    namespace: dict[str, Any] = {"__name__": "mutant"}
    exec(source, namespace)
    return namespace["ViT"](), namespace["IMAGE_SIZE"]


def read_style(style: str) -> str:
    return (Path(__file__).parent / "styles" / f"{style}.py").read_text()


def run_style(style: str, sample_size: int | None = None) -> StyleResult:
    """Check the mutants of `style` that are kept, or a seeded sample of `sample_size` of them."""
    source = read_style(style)
    original, image_size = build_module(source)
    rule = EquivalenceRule(original, image_size)
    result = StyleResult(vitcore.check_model(original, image=image_size))
    mutants = generate_mutants(source)
    random.Random(0).shuffle(mutants)
    with warnings.catch_warnings(action="ignore"):
        for mutant in mutants:
            if len(result.diagnoses) == sample_size:
                break
            try:
                module, _ = build_module(mutant.source)
            except Exception:  # __init__ can call a mutated function
                result.discarded.append("crashed")
                continue
            if (category := rule.classify(module)) == "kept":
                diagnosis = vitcore.check_model(module, image=image_size)
                result.diagnoses.append((mutant.description, diagnosis))
            else:
                result.discarded.append(category)
    return result
