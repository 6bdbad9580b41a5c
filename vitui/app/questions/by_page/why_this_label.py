"""The questions of the Why this label page."""

import numpy as np

from vitcore import Answer
from vitcore.analysis import evidence
from vitcore.analysis.hidden_states import read_answer
from vitcore.arrays import Array
from vitui.app.compute.explanations import defer_hidden_states
from vitui.app.compute.page_context import PageContext
from vitui.app.questions.answer_change import classify_change, list_change_options
from vitui.app.questions.question import Question, SettingValues, Target, Verdict
from vitui.app.state import settings
from vitui.app.state.number_lists import remove_patches

_MASKED_FRACTION = evidence.CURVE_FRACTIONS[1]  # the deletion test has run this pass
_MIN_PROBABILITY_GAP = 0.05


def list_questions(context: PageContext) -> list[Question]:
    if not context.model.labels:
        questions = [_build_half_mask_question(context), _build_similarity_question(context)]
        return questions if context.grid.patch_count > 1 else questions[:1]
    questions = [_build_deletion_question(context)]
    if len(context.model.labels) > 1:
        questions.append(_build_runner_up_question(context))
    return questions


def _get_answer(context: PageContext) -> Answer:
    return context.run_job(read_answer, context.model, defer_hidden_states(context))


def _explain_class(context: PageContext, class_index: int) -> Array:
    get_states = defer_hidden_states(context)
    return context.run_job(evidence.explain_class, context.model, get_states, class_index, None)


def _predict_masked(context: PageContext, patch_indices: tuple[int, ...]) -> Answer:
    return context.run_job(evidence.predict_masked, context.model, context.pixels, patch_indices)


def _format_patches(patch_indices: tuple[int, ...], patch_count: int) -> str | None:
    """Return `patch_indices` as ranges, or None if there are none."""
    other_indices = set(range(patch_count)).difference(patch_indices)
    return remove_patches(f"0-{patch_count - 1}", other_indices) or None


def _build_deletion_question(context: PageContext) -> Question:
    model, grid = context.model, context.grid

    def select_patches() -> tuple[int, ...]:
        evidence_map = _explain_class(context, _get_answer(context).label)
        return evidence.select_top_patches(evidence_map, _MASKED_FRACTION)

    def compute_verdict() -> Verdict:
        answer, masked_answer = _get_answer(context), _predict_masked(context, select_patches())
        random_map = evidence.make_random_map(grid.row_count, grid.column_count)
        random_answer = _predict_masked(
            context, evidence.select_top_patches(random_map, _MASKED_FRACTION)
        )
        masked_probability, random_probability = (
            round(float(item.probabilities[answer.label]), 2)
            for item in (masked_answer, random_answer)
        )
        conclusion = "so here the test cannot tell the map from chance"
        if masked_probability < random_probability - _MIN_PROBABILITY_GAP:
            conclusion = "so the map did find patches that matter"
        elif masked_probability > random_probability + _MIN_PROBABILITY_GAP:
            conclusion = "so on this photo the map does worse than chance"
        explanation = (
            f"Greying as many patches at random leaves {random_probability:.2f}, {conclusion}."
        )
        return classify_change(
            model,
            answer,
            masked_answer,
            if_small=f"The other patches still show enough of it. {explanation}",
            if_large=explanation,
        )

    return Question(
        "deletion",
        f"Grey out the {_MASKED_FRACTION:.0%} of the patches with the most evidence for the top "
        "class. What happens to the label?",
        list_change_options(model),
        lambda: {
            settings.TARGET_CLASS: None,
            settings.CONTRAST_CLASS: None,
            settings.MASKED_PATCHES: _format_patches(select_patches(), grid.patch_count),
        },
        Target("paint"),
        compute_verdict,
    )


def _build_runner_up_question(context: PageContext) -> Question:
    labels = context.model.labels

    def get_top_indices() -> list[int]:
        return [class_index for class_index, _ in _get_answer(context).top(2)]

    def select_settings() -> SettingValues:
        class_index = get_top_indices()[1]
        return {
            settings.TARGET_CLASS: f"{labels[class_index]} #{class_index}",
            settings.CONTRAST_CLASS: None,
            settings.OPACITY_PERCENT: None,
        }

    def compute_verdict() -> Verdict:
        top_index, second_index = get_top_indices()
        top_map, second_map = (
            _explain_class(context, index) for index in (top_index, second_index)
        )
        has_changed = not np.allclose(top_map, second_map)
        flipped_count = np.count_nonzero((top_map > 0) != (second_map > 0))
        return Verdict(
            int(has_changed),
            f"From “{labels[top_index]}” to “{labels[second_index]}”, the evidence changes sign in "
            f"{flipped_count} of {top_map.size} patches.",
            "Evidence follows the gradient of one class's logit. The other two maps use only "
            "attention, which is computed before any class is chosen."
            + (
                "" if has_changed else " Here there are too few patches for the evidence to differ."
            ),
        )

    return Question(
        "runner-up",
        "Explain the second most likely class instead. Which of the three maps change?",
        ("None", "Only the evidence", "All three"),
        select_settings,
        Target("maps"),
        compute_verdict,
    )


def _build_half_mask_question(context: PageContext) -> Question:
    patch_count = context.grid.patch_count
    patch_indices = tuple(range((patch_count + 1) // 2))

    def compute_verdict() -> Verdict:
        return classify_change(
            context.model,
            context.answer,
            _predict_masked(context, patch_indices),
            if_small="The embedding sums up what the photo shows, and the other half still shows "
            "much the same.",
            if_large="The embedding gathers from every patch, and the grey half held something "
            "that the other half does not.",
        )

    return Question(
        "half-mask",
        "Grey out the top half of the patches. What happens to the final embedding?",
        list_change_options(context.model),
        {settings.MASKED_PATCHES: _format_patches(patch_indices, patch_count)},
        Target("paint"),
        compute_verdict,
        requires_training=True,
    )


def _build_similarity_question(context: PageContext) -> Question:
    grid = context.grid

    def compute_verdict() -> Verdict:
        cosines = context.run_job(evidence.compute_patch_similarity, context.model, context.pixels)
        other_indices = range(1, grid.patch_count)
        match_index = max(other_indices, key=lambda index: float(cosines[0, index]))
        is_adjacent = bool(grid.coordinates[match_index].max() == 1)
        return Verdict(
            int(not is_adjacent),
            "It is at row {}, column {}".format(*grid.coordinates[match_index])
            + f", with a cosine of {cosines[0, match_index]:.2f}.",
            "Neighbours tend to show the same thing, and their positions are alike too."
            if is_adjacent
            else "Attention mixes the whole photo, so a last token depends on much more than its "
            "place, and a far patch can end up closer than a neighbour.",
        )

    return Question(
        "similar-patch",
        "Which patch ends up with the token most like the top left patch's?",
        ("One that touches it", "One further away"),
        {settings.PATCH_INDEX: 0},
        Target("alike"),
        compute_verdict,
        requires_training=True,
    )
