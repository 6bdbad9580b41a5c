"""The figure of an image, its shuffled copy and the resulting change in model output."""

import math
from dataclasses import replace

from vitcore import Model
from vitcore.analysis.descriptions import describe_positions
from vitcore.analysis.jigsaw import ShuffleComparison, ShuffleSpec
from vitviz import formatting
from vitviz.figures.predictions import build_prediction_bars
from vitviz.panels import Bar, BarChart, Figure, Headline, ImagePanel, ShufflePanel, Stack
from vitviz.prepared_image import PreparedImage

_SWAP_SELECTIONS = ("swap",)


def build_jigsaw_figure(
    model: Model,
    image: PreparedImage,
    shuffle_spec: ShuffleSpec,
    comparison: ShuffleComparison,
    is_partial: bool = False,
) -> Figure:
    """If `is_partial`, the shuffled pass is pending, so show only the original's prediction."""
    piece_grid_shape = (
        image.grid.row_count / shuffle_spec.piece_size,
        image.grid.column_count / shuffle_spec.piece_size,
    )
    original_panel = ImagePanel(
        "Original",
        image=image.display_bitmap,
        grid=piece_grid_shape,
        hint="Point to find a piece.",
        alt="the photo",
    )
    shuffled_panel = ShufflePanel(
        "Shuffled",
        image=image.display_bitmap,
        grid=piece_grid_shape,
        order=shuffle_spec.order,
        hint="Drag or tap to swap.",
        alt="its pieces",
    )
    original_chart = BarChart(
        rows=build_prediction_bars(model, comparison.original, comparison.reference)
    )
    shuffled_chart = BarChart(
        rows=build_prediction_bars(model, comparison.shuffled, comparison.reference),
        server_selections=_SWAP_SELECTIONS,
    )
    title, caption = _describe_comparison(model, shuffle_spec, comparison)
    change_panels = [_build_change_panel(model, shuffle_spec, comparison)]
    if is_partial:
        title, caption = (
            "Working…",
            "The model has read the original, and is reading the shuffled picture.",
        )
        empty_bars = [Bar("", 0, "")] * len(original_chart.rows)
        shuffled_chart, change_panels = replace(shuffled_chart, rows=empty_bars), []
    subject = "no positions"
    if position_name := describe_positions(model.weights):
        subject = f"{position_name} {'on' if comparison.uses_positions else 'off'}"
    return Figure(
        [
            Headline(title, caption=caption, server_selections=_SWAP_SELECTIONS),
            Stack((original_panel, original_chart), is_mobile_row=True),
            Stack((shuffled_panel, shuffled_chart)),
            *change_panels,
        ],
        subject=subject,
    )


def _describe_token_patch(shuffle_spec: ShuffleSpec, token_index: int) -> str:
    original_index = token_index - shuffle_spec.grid.first_patch_index
    shuffled_index = shuffle_spec.patch_order[original_index]
    if original_index == shuffled_index:
        return f"Token {token_index} still holds patch {original_index}"
    return f"Token {token_index} held patch {original_index} and now holds {shuffled_index}"


def _describe_prediction_change(model: Model, comparison: ShuffleComparison) -> str:
    if not model.labels:
        return f"Its numbers differ by up to {comparison.readout_change:.3g}."
    [(original_index, original_probability)] = comparison.original.top(1)
    [(shuffled_index, shuffled_probability)] = comparison.shuffled.top(1)
    original_label, shuffled_label = model.labels[original_index], model.labels[shuffled_index]
    if original_index == shuffled_index:
        if f"{original_probability:.1%}" == f"{shuffled_probability:.1%}":
            return f"That is too little to move “{original_label}” from {original_probability:.1%}."
        return (
            f"“{original_label}” goes from {original_probability:.1%} "
            f"to {shuffled_probability:.1%}."
        )
    return f"“{original_label}” becomes “{shuffled_label}”, at {shuffled_probability:.1%}."


def _describe_comparison(
    model: Model, shuffle_spec: ShuffleSpec, comparison: ShuffleComparison
) -> tuple[str, str]:
    """Return the headline's title and caption.

    They describe the classifier head's input, so that they agree with the displayed predictions.
    """
    readout_labels = {
        "CLS": "the CLS token",
        "mean": "the tokens' mean",
        "row": f"token {comparison.token_index}",
    }
    readout_label = readout_labels.get(comparison.readout_name, "the pooled embedding")
    position_name = describe_positions(model.weights) or "position embeddings"
    if len(shuffle_spec.order) == 1:
        return "Nothing can move.", "There is one piece: choose a higher resolution."
    if shuffle_spec.is_identity:
        return "Nothing has moved.", "Press Shuffle, or drag one piece onto another."
    is_order_invariant = shuffle_spec.keeps_positions or not comparison.uses_positions
    if comparison.has_readout_changed and is_order_invariant:
        return "One token can tell.", (
            f"{_describe_token_patch(shuffle_spec, comparison.token_index)}, so its numbers moved "
            f"by up to {comparison.readout_change:.3g}. The tokens are the same as before, in "
            "another order."
        )
    if comparison.has_readout_changed:
        return "The model can tell.", (
            f"Patches got other places' {position_name}, so {readout_label} changed. "
            f"{_describe_prediction_change(model, comparison)}"
        )
    token_text = ""
    if comparison.max_changes["row"] > comparison.rounding_error:
        token_text = f" Token {comparison.token_index} differs only because it holds another patch."
    if not comparison.uses_positions:
        return "The model is blind to order.", (
            f"Without {position_name}, {readout_label} is the same for both pictures.{token_text}"
        )
    title = f"The {'answer' if model.labels else 'final embedding'} is the same."
    if shuffle_spec.keeps_positions:
        return title, (
            f"The patches kept their {position_name}, so the tokens were only reordered."
            f"{token_text}"
        )
    return title, (
        f"The pieces that moved are so alike that {readout_label} moved no more than by rounding."
    )


def _build_change_panel(
    model: Model, shuffle_spec: ShuffleSpec, comparison: ShuffleComparison
) -> BarChart:
    rounding_error, reference_answer = comparison.rounding_error, comparison.reference
    min_exponent = 5 * math.floor((math.log10(rounding_error) - 3) / 5)

    def to_axis_position(max_abs_change: float) -> float:
        return (math.log10(max_abs_change or 1e-99) - min_exponent) / (2 - min_exponent)

    readout_labels = {
        "CLS": "CLS token",
        "mean": "Mean of the patch tokens",
        "row": f"Token {comparison.token_index}",
    }
    bars = [
        Bar(
            readout_labels[readout_name],
            to_axis_position(max_abs_change),
            f"{max_abs_change:.3g}",
            "warn",
        )
        if max_abs_change > rounding_error
        else Bar(
            readout_labels[readout_name],
            to_axis_position(max_abs_change),
            f"{max_abs_change:.1g}",
            "quiet",
        )
        for readout_name, max_abs_change in comparison.max_changes.items()
    ]
    ticks = [
        (to_axis_position(10.0**exponent), f"1e{exponent}" if exponent else "1")
        for exponent in range(min_exponent, 1, 5)
    ]
    caption = (
        f"Log scale. In {model.dtype}, changes below {rounding_error:.0e} are rounding. "
        f"{_describe_token_patch(shuffle_spec, comparison.token_index)}."
    )
    if not comparison.uses_positions and (position_name := describe_positions(model.weights)):
        score_name = formatting.describe_score(model, reference_answer)
        before, after = (
            f"{answer.support_for(reference_answer):.2f}"
            for answer in (reference_answer, comparison.original)
        )
        effect = f"takes the {score_name} from {before} to {after}"
        if before == after:
            effect = f"leaves the {score_name} at {after}"
        if comparison.readout_name == "row":
            effect += f", as read from token {comparison.token_index} alone"
        caption += f"\n\nOn the original, switching {position_name} off {effect}."
    return BarChart(
        "Largest change",
        rows=bars,
        ticks=ticks,
        noise_threshold=to_axis_position(rounding_error),
        caption=caption,
        server_selections=_SWAP_SELECTIONS,
    )
