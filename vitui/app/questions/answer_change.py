"""The options and verdict of the questions that ask how a model's output changes."""

from collections.abc import Callable

from vitcore import Answer, Model
from vitui.app.questions.question import Verdict

_PROBABILITY_TOLERANCE = 0.1
_HIGH_COSINE, _LOW_COSINE = 0.9, 0.5


def get_output_name(model: Model) -> str:
    return "label" if model.labels else "final embedding"


def list_change_options(model: Model) -> tuple[str, ...]:
    """Return three options, from the smallest change to the largest."""
    if model.labels:
        return (
            "Same label, similar probability",
            "Same label, clearly higher or lower probability",
            "Another label",
        )
    return (
        f"Nearly the same: cosine over {_HIGH_COSINE}",
        f"Related: {_LOW_COSINE} to {_HIGH_COSINE}",
        f"Very different: under {_LOW_COSINE}",
    )


def classify_change(
    model: Model,
    reference: Answer,
    changed: Answer,
    format_probability: Callable[[float], str] = "{:.2f}".format,
    *,
    change_template: str = "goes from {before} to {after}",
    if_small: str,
    if_large: str,
) -> Verdict:
    """Return the verdict among `list_change_options`, with `if_small` for the first option.

    `change_template` formats the reference label's probability in `reference` and in `changed`.
    """
    if model.labels:
        option_index, measurement = _compare_labels(
            model, reference, changed, format_probability, change_template
        )
    else:
        cosine = round(changed.support_for(reference), 2)
        option_index = (cosine <= _HIGH_COSINE) + (cosine < _LOW_COSINE)
        measurement = f"The cosine between the two embeddings is {cosine:z.2f}."
    return Verdict(option_index, measurement, if_large if option_index else if_small)


def _compare_labels(
    model: Model,
    reference: Answer,
    changed: Answer,
    format_probability: Callable[[float], str],
    change_template: str,
) -> tuple[int, str]:
    class_index = reference.label
    before, after = (float(answer.probabilities[class_index]) for answer in (reference, changed))
    before_text, after_text = map(format_probability, (before, after))
    template = "stays at {after}" if before_text == after_text else change_template
    change_text = template.format(before=before_text, after=after_text)
    measurement = f"“{model.labels[class_index]}” {change_text}"
    if changed.label != class_index:
        [(top_index, probability)] = changed.top(1)
        top_text = f"“{model.labels[top_index]}” leads with {format_probability(probability)}"
        return 2, f"{measurement}, and {top_text}."
    if changed.predicted_class_mask[class_index] != reference.predicted_class_mask[class_index]:
        return 2, f"{measurement}, which crosses the sigmoid's threshold of 0.5."
    displayed_change = round(abs(round(after, 2) - round(before, 2)), 2)
    tolerance_text = (
        f"A difference of up to {format_probability(_PROBABILITY_TOLERANCE)} counts as similar."
    )
    return int(displayed_change > _PROBABILITY_TOLERANCE), f"{measurement}. {tolerance_text}"
