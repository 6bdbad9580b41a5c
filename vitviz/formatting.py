"""Text formatting of numbers and model descriptions for figures and pages."""

import math
import re

from vitcore import Answer, Model
from vitcore.arrays import Array
from vitcore.checkpoints.config import load_imagenet_labels


def make_file_stem(title: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", title.lower().replace("×", "x")))[:80] or "figure"


def format_probability(probability: float) -> str:
    return f"{probability:.2f}" if probability >= 0.005 else "under 0.01"


def format_ratio(ratio: float) -> str:
    if ratio >= 10 or ratio.is_integer():
        return f"{ratio:,.0f}×"
    decimal_count = -math.floor(math.log10(ratio)) if 0 < ratio < 0.01 else 2
    return f"{ratio:.{decimal_count}f}×"


def format_shape(shape: tuple[int, ...]) -> str:
    return str(tuple(map(int, shape)))


def format_count(count: float) -> str:
    """Return `count` with an SI prefix from one million up: 22,050,664 becomes "22.1 M"."""
    for multiplier, prefix in [(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M")]:
        if count >= multiplier:
            return f"{count / multiplier:,.1f} {prefix}"
    return f"{count:,.0f}"


def format_mebibytes(size_mib: float) -> str:
    return f"{size_mib / 1024:,.1f} GiB" if size_mib >= 1024 else f"{size_mib:,.0f} MiB"


def format_quantity(count: int, singular: str, plural: str = "") -> str:
    noun = singular if count == 1 else (plural or f"{singular}s")
    return f"{count:,} {noun}"


def format_values(values: Array, max_count: int = 6) -> str:
    """Return the first `max_count` elements of the 1-D `values`, with an ellipsis if truncated."""
    values_text = "  ".join(f"{value:.3f}" for value in values[:max_count].tolist())
    return f"{values_text} …" if len(values) > max_count else values_text


def is_trained(model: Model) -> bool:
    """Return False for the built-in toy model, whose weights are random."""
    return model.name != "toy"


def describe_score(model: Model, answer: Answer) -> str:
    """Return the display name of the metric that `Answer.support_for(answer)` computes."""
    if not model.labels:
        return "cosine to the true embedding"
    negation_prefix = "" if answer.predicted_class_mask.any() else "not "
    return f"probability of “{negation_prefix}{model.labels[answer.label]}”"


def describe_classes(model: Model) -> str:
    """Return a caption that describes the classes and the output activation of `model`."""
    class_count = len(model.labels)
    if model.weights.output == "sigmoid":
        if class_count == 1:
            return "This model answers yes or no, by a sigmoid: under 0.5 means no."
        return (
            f"Each of its {class_count:,} classes has its own sigmoid, so they need not sum to 1."
        )
    if model.labels == load_imagenet_labels():
        return (
            "It can only name one of ImageNet's 1,000 classes. Just three are people: ballplayer, "
            "groom and scuba diver."
        )
    return f"It must choose among its {class_count:,} classes."
