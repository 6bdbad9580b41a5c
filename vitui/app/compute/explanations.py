"""Jobs for evidence maps, and the order in which a set's predictions are shown."""

from collections.abc import Callable
from functools import partial

import vitcore
from vitcore.analysis.evidence import explain_class
from vitcore.analysis.hidden_states import HiddenStates, compute_hidden_states, read_answer
from vitcore.arrays import Array
from vitcore.datasets.report import SampleResult
from vitui.app.compute.page_context import PageContext


def defer_hidden_states(context: PageContext) -> Callable[[], HiddenStates]:
    """Return the job argument through which an image's answer and maps share one forward pass."""
    return context.defer_call(compute_hidden_states, context.model, context.pixels)


def prefetch_explanation(context: PageContext, class_index: int) -> None:
    """Compute the maps of Why this label while the server is idle."""
    model, get_states = context.model, defer_hidden_states(context)
    context.prefetch_jobs(
        [
            partial(read_answer, model, get_states),
            partial(explain_class, model, get_states, class_index, None),
            partial(vitcore.survey_attention, model, context.pixels),
        ]
    )


def get_gallery_rank(result: SampleResult) -> tuple[bool, bool, float, float]:
    """Return the sort key: mistakes first, then counted images, then by confidence."""
    is_excluded = bool(result.exclusion_reason)
    if result.is_correct is False:
        return False, is_excluded, -(result.confidence or 0), -(result.logit_margin or 0)
    return True, is_excluded, 0, 0


def explain_mistake(image_context: PageContext, result: SampleResult) -> dict[int, Array]:
    """Return the maps of the predicted and true classes by index, if `result` is a mistake."""
    if result.is_correct is not False or result.confidence is None:
        return {}
    candidates = dict.fromkeys((result.predicted_index, result.true_class_index))
    class_indices = [class_index for class_index in candidates if class_index is not None]
    model, pixels = image_context.model, image_context.pixels
    argument_tuples = [(model, pixels, class_index, None) for class_index in class_indices]
    return dict(zip(class_indices, image_context.run_jobs(vitcore.explain, argument_tuples)))
