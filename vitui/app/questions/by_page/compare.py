"""The questions of the Compare page."""

from dataclasses import replace

import numpy as np

from vitcore.analysis.matching import compute_patch_tokens
from vitcore.arrays import Array
from vitui.app.compute.page_context import PageContext
from vitui.app.questions.question import Question, SettingValues, Target, Verdict
from vitui.app.state import settings
from vitui.app.uploads import image_uploads
from vitviz import formatting

_LOW_COSINE, _HIGH_COSINE = 0.5, 0.8


def list_questions(context: PageContext) -> list[Question]:
    return [_build_location_question(context), _build_cosine_question(context)]


def _select_settings(patch_index: int) -> SettingValues:
    return {
        settings.COMPARE_TAB: None,
        settings.USE_HIGH_RESOLUTION: False,
        settings.COMPARE_PATCH_INDEX: patch_index,
    }


def _compute_cosines(context: PageContext, patch_index: int) -> tuple[Array, PageContext]:
    """Return the cosines of `patch_index` to the second image's patches, and its context."""
    second_context = replace(context, image=image_uploads.get_second_image())
    first_tokens, second_tokens = (
        item.run_job(compute_patch_tokens, item.base_model, item.pixels)
        for item in (context, second_context)
    )
    return second_tokens @ first_tokens[patch_index], second_context


def _build_location_question(context: PageContext) -> Question:
    patch_index = context.grid.center_patch_index

    def compute_verdict() -> Verdict:
        cosines, second_context = _compute_cosines(context, patch_index)
        grid = second_context.grid
        match_coordinates = grid.coordinates[cosines.argmax()]
        distance = int(np.abs(match_coordinates - grid.coordinates[grid.center_patch_index]).max())
        return Verdict(
            int(distance > 1),
            "The best match is at row {}, column {}".format(*match_coordinates)
            + f", which is {formatting.format_quantity(distance, 'patch', 'patches')} from the "
            f"centre. Its cosine is {cosines.max():.2f}.",
            "A last token says more about what its patch shows than about where it lies."
            if distance > 1
            else "A last token mixes what its patch shows with where it lies, so either can be "
            "the cause. Try a photo whose subject is off centre.",
        )

    return Question(
        "match-location",
        "Take the centre patch of the first photo. Where is its best match in the other photo?",
        ("At the centre, or touching it", "Somewhere else"),
        _select_settings(patch_index),
        Target("photos"),
        compute_verdict,
        requires_training=True,
    )


def _build_cosine_question(context: PageContext) -> Question:
    def compute_verdict() -> Verdict:
        cosines, _ = _compute_cosines(context, 0)
        best_cosine = round(float(cosines.max()), 2)
        return Verdict(
            (best_cosine >= _LOW_COSINE) + (best_cosine > _HIGH_COSINE),
            f"The best cosine is {best_cosine:.2f}, and the mean over the other photo is "
            f"{cosines.mean():z.2f}.",
            "Every patch has a best match, even if the other photo has nothing like it. Only the "
            "cosine, against that mean, says how much the match is worth.",
        )

    return Question(
        "match-cosine",
        "Take the top left patch of the first photo. What is its cosine to its best match?",
        (f"Under {_LOW_COSINE}", f"{_LOW_COSINE} to {_HIGH_COSINE}", f"Over {_HIGH_COSINE}"),
        _select_settings(0),
        Target("photos"),
        compute_verdict,
    )
