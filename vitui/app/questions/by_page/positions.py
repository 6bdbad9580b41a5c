"""The questions of the Positions page."""

import math

from vitcore.analysis import positions, rotation
from vitui.app.compute.page_context import PageContext
from vitui.app.questions.answer_change import classify_change, get_output_name, list_change_options
from vitui.app.questions.question import Question, Target, Verdict
from vitui.app.state import settings
from vitviz import formatting
from vitviz.figures.positions import find_compared_patches

_MAX_QUESTION_COUNT = 2


def list_questions(context: PageContext) -> list[Question]:
    encoding, grid = context.model.weights.positions, context.grid
    questions = []
    if encoding.is_rotary and min(grid.row_count, grid.column_count) > 1:
        questions.append(_build_rotation_question(context))
    if encoding.has_table and grid.row_count > 1 and grid.column_count > 3:
        questions.append(_build_neighbor_question(context))
    if encoding.has_table and (resolution := _select_resolution(context)):
        questions.append(_build_resize_question(context, resolution))
    return [*questions, _build_filter_question(context)][:_MAX_QUESTION_COUNT]


def _build_rotation_question(context: PageContext) -> Question:
    model, grid = context.model, context.grid
    last_row_index = grid.patch_count - grid.column_count

    def compute_verdict() -> Verdict:
        features = context.run_job(rotation.compute_mean_features, model, context.pixels)
        scores = context.run_job(rotation.rotate_over_grid, model, grid, features, 1, 1).scores
        before, after = (float(scores[index, index + 1]) for index in (0, last_row_index))
        return Verdict(
            int(not math.isclose(before, after, rel_tol=1e-3, abs_tol=1e-3)),
            f"The score is {before:z.3f} in the top row, and {after:z.3f} in the bottom row.",
            "The move turns the query and the key by the same angles. A dot product depends only "
            "on the angles between them, and so on the offset between the two patches.",
        )

    return Question(
        "rotation",
        "A query and a key lie side by side in the top row. Move both to the bottom row. What "
        "happens to their score?",
        ("It stays the same", "It changes"),
        {
            settings.POSITIONS_TAB: "Rotation",
            settings.LAYER: 1,
            settings.ATTENTION_HEAD: 1,
            settings.PATCH_INDEX: last_row_index,
            settings.KEY_PATCH_INDEX: last_row_index + 1,
        },
        Target("rotation", "Their score"),
        compute_verdict,
    )


def _build_neighbor_question(context: PageContext) -> Question:
    model, row_count, column_count = (
        context.model,
        context.grid.row_count,
        context.grid.column_count,
    )
    column_index = (column_count - 1) // 2
    patch_index = (row_count - 1) // 2 * column_count + column_index
    locations = find_compared_patches(context.grid, patch_index)

    def compute_verdict() -> Verdict:
        cosines = context.run_job(
            positions.position_similarity, model, row_count, column_count, False
        )
        right, below = (round(float(cosines[patch_index, index]), 2) for index in locations)
        if positions.has_sinusoidal_table(model):
            explanation = "This model's position embeddings follow a formula, which decides this."
        elif below <= right or not context.run_job(positions.measure_learned_structure, model)[2]:
            explanation = (
                "Nothing tells the model that the places form a grid, and this pair does not show "
                "that it learned one."
            )
        elif model.weights.positions.grid_size != (row_count, column_count):
            explanation = (
                "At this resolution they are resized as a 2-D grid, which by itself makes "
                "neighbours in the picture alike."
            )
        else:
            explanation = (
                "Nothing tells the model where a row ends. It learned from photos which places "
                "lie together."
            )
        return Verdict(
            int(below > right),
            f"The cosine is {right:z.2f} to the place on the right, and {below:z.2f} to the one "
            "below.",
            explanation,
            (1,) if below == right else (),
        )

    return Question(
        "neighbor",
        f"Which position embedding is more like that of patch {patch_index}?",
        tuple(f"Patch {index}'s, {location}" for index, location in locations.items()),
        {settings.POSITIONS_TAB: "Similarity", settings.PATCH_INDEX: patch_index},
        Target("similarity", "One place"),
        compute_verdict,
        requires_training=True,
    )


def _select_resolution(context: PageContext) -> str | None:
    """Return the lowest runnable resolution above the position table's, or else the highest."""
    table_side = max(context.model.weights.positions.grid_size) * context.model.patch_size
    resolutions = sorted(
        settings.TARGET_RESOLUTION.options,
        key=lambda option: (int(option) <= table_side, abs(int(option) - table_side)),
    )
    for resolution in resolutions:
        resized_context = context.with_resolution(int(resolution))
        if resized_context.resolution != table_side and resized_context.can_run_job():
            return resolution
    return None


def _build_resize_question(context: PageContext, resolution: str) -> Question:
    model, resized_context = context.model, context.with_resolution(int(resolution))

    def compute_verdict() -> Verdict:
        reference = context.with_resolution(None).answer
        score_2d = resized_context.answer.support_for(reference)
        text_2d = (
            f"Resized as a 2-D grid, the {formatting.describe_score(model, reference)} is "
            f"{score_2d:z.2f}."
        )
        return classify_change(
            model,
            reference,
            resized_context.run_job(
                positions.predict_with_1d_resize, model, resized_context.pixels
            ),
            if_small="The stretched rows end in the wrong places, but this photo hides the bug: "
            f"what its patches show is enough. {text_2d}",
            if_large="The stretched rows end in the wrong places, so patches get the position "
            f"embeddings of other columns. {text_2d}",
        )

    return Question(
        "stretch",
        f"Run the model at {resized_context.resolution} pixels, with its position embeddings "
        f"stretched as a 1-D list. What happens to the {get_output_name(model)}?",
        list_change_options(model),
        {settings.POSITIONS_TAB: "Another resolution", settings.TARGET_RESOLUTION: resolution},
        Target("resolution", "Stretched"),
        compute_verdict,
        requires_training=True,
    )


def _build_filter_question(context: PageContext) -> Question:
    def compute_verdict() -> Verdict:
        filters, fractions = context.run_job(positions.embedding_filters, context.model)
        fraction = round(float(sum(fractions)), 2)
        return Verdict(
            int(fraction > 0.5),
            f"The first {len(filters)} components carry {fraction:.0%} of the variance of "
            f"{context.model.width} filters.",
            "The filters overlap: most are mixtures of a few patterns."
            if fraction > 0.5
            else "The filters point in many directions, so a few patterns cannot describe them.",
        )

    return Question(
        "filters",
        "The page draws the first principal components of the patch embedding's filters. How much "
        "of the variance do they carry?",
        ("Half or less", "More than half"),
        {settings.POSITIONS_TAB: "Patch embedding"},
        Target("filters"),
        compute_verdict,
        requires_training=True,
    )
