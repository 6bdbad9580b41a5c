"""Figures of incorrect patch reshapes and of the effect of silent bugs on a prediction."""

from dataclasses import replace

import numpy as np

from vitcore import Answer, Model, patchify
from vitcore.arrays import Array
from vitcore.checks.bugs import RESHAPE_BUGS, select_mismatched_preset
from vitcore.images.preprocess import to_uint8
from vitviz import formatting
from vitviz.figures.predictions import build_prediction_bars
from vitviz.panels import Bar, BarChart, DynamicText, Figure, Paragraph, Text, TokenPixels
from vitviz.panels.images import Transpose
from vitviz.prepared_image import PreparedImage

_CAPTION_VALUE_COUNT = 8


def _make_row_caption(code_snippet: str, patch_matrix: Array) -> Text:
    """Return `code_snippet` and the first values of the selected row, which are sent as arrays."""
    row_indices = np.arange(len(patch_matrix), dtype=np.int32)
    segments: list[str | DynamicText] = [
        f"{code_snippet}\nrow ",
        DynamicText(("patch",), row_indices),
        ": ",
    ]
    for column in patch_matrix[:, :_CAPTION_VALUE_COUNT].T.astype(np.float32):
        segments += [DynamicText(("patch",), column, decimal_count=3), "  "]
    return *segments[:-1], " …"


def _describe_variables(bug_name: str, cut_shape: tuple[int, ...]) -> str:
    """Return a definition of each variable in the code snippets of `bug_name`."""
    row_count, patch_size, column_count, _, channel_count = cut_shape
    if bug_name == "channels first":
        height, width = row_count * patch_size, column_count * patch_size
        return (
            f"**chw** is the photo with its colour channels first, {channel_count, height, width}. "
            "**H** and **W** are its height and width."
        )
    return (
        f"**cut** is the photo reshaped to {cut_shape}: patch row, pixel row, patch column, pixel "
        f"column, colour. **N** is the patch count, {row_count * column_count:,}."
    )


def build_wrong_reshape_figure(
    model: Model,
    image: PreparedImage,
    bug_name: str,
    reference_answer: Answer,
    bug_answer: Answer,
    patch_index: int,
) -> Figure:
    bug, pixels, patch_size = RESHAPE_BUGS[bug_name], image.pixels, model.patch_size
    assert bug.code_snippets
    row_count, column_count = image.grid_shape
    cut_shape = (row_count, patch_size, column_count, patch_size, pixels.shape[-1])
    correct_transpose: Transpose = cut_shape, (0, 2, 1, 3, 4)
    transposes_by_bug: dict[str, tuple[Transpose, ...]] = {
        "flat reshape": (),
        "wrong axes": ((cut_shape, (1, 3, 0, 2, 4)),),
        "channels first": ((pixels.shape, (2, 0, 1)), correct_transpose),
    }
    correct_panel = TokenPixels(
        "Right: one patch",
        image=image.display_bitmap,
        grid=image.grid_shape,
        values=to_uint8(image.crop),
        mean=image.preprocess_config.mean,
        std=image.preprocess_config.std,
        transposes=(correct_transpose,),
        caption=_make_row_caption(bug.code_snippets[0], patchify(pixels, patch_size)),
        is_code=True,
        mobile_span=6,
        alt="the pixels of one right token",
    )
    incorrect_panel = replace(
        correct_panel,
        title="Wrong: these pixels",
        transposes=transposes_by_bug[bug_name],
        caption=_make_row_caption(bug.code_snippets[1], bug.patchify(pixels, patch_size)),
        alt="the pixels of one wrong token",
    )
    scrambled_panel = replace(
        incorrect_panel,
        title="So the model sees",
        is_reassembled=True,
        caption="Each token's wrong pixels, folded into a square and put where its patch was.",
        hint="Point at any of the three pictures.",
        is_code=False,
        alt="the scrambled picture",
    )
    variables_panel = Paragraph(
        caption=_describe_variables(bug_name, cut_shape), column_span=12, mobile_span=6
    )
    prediction_panels = [
        BarChart(title, rows=build_prediction_bars(model, answer, reference_answer), mobile_span=6)
        for title, answer in [("Without the bug", reference_answer), ("With the bug", bug_answer)]
    ]
    return Figure(
        [correct_panel, incorrect_panel, scrambled_panel, variables_panel, *prediction_panels],
        selections={"patch": patch_index},
        subject=bug_name,
    )


def describe_round_trip(bug_name: str, pixels: Array, patch_size: int) -> str:
    """Return Markdown on how `bug_name` fares in a round-trip test and against plain slicing."""
    bug = RESHAPE_BUGS[bug_name]
    outcome = "passes" if bug.passes_round_trip(pixels, patch_size) else "fails"
    patch_count = len(patchify(pixels, patch_size))
    return (
        f"`unpatchify(patchify(img)) == img` **{outcome}** if unpatchify has the same bug, since "
        "it then undoes the mistake. Compare with plain slicing instead, and "
        f"**{bug.count_correct_rows(pixels, patch_size)} of {patch_count}** patches are right."
    )


def build_bug_ranking_figure(
    model: Model, reference_answer: Answer, bug_answers: dict[str, Answer]
) -> Figure:
    def build_bar(label: str, answer: Answer) -> Bar:
        score = answer.support_for(reference_answer)
        if model.labels and answer.label != reference_answer.label:
            [(class_index, probability)] = answer.top(1)
            label += f" → {model.labels[class_index]} ({probability:.2f})"
        return Bar(label, score, f"{score:z.2f}", "main" if answer is reference_answer else "warn")

    reference_bar = build_bar("no bug", reference_answer)
    bug_bars = [build_bar(bug_name, answer) for bug_name, answer in bug_answers.items()]
    minor_bug_count = sum(bar.fraction > 0.9 * reference_bar.fraction for bar in bug_bars)
    caption = (
        f"Of these {len(bug_bars)} bugs, {minor_bug_count} cost this photo less than a tenth. "
    )
    if minor_bug_count:
        caption += "One photo can hide a bug. "
    preset_name = select_mismatched_preset(model.preprocess_config.std)
    caption += f"Wrong statistics here are the {preset_name} ones."
    bars = sorted([reference_bar, *bug_bars], key=lambda bar: bar.fraction)
    title = f"Worst first: {formatting.describe_score(model, reference_answer)}"
    return Figure([BarChart(title, rows=bars, column_span=8, caption=caption)])
