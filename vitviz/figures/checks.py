"""Figures that compare the output of user code with the expected output."""

from dataclasses import replace

import numpy as np

from vitcore import Answer, Model
from vitcore.arrays import Array
from vitcore.checks.probe import PatchifyProbe
from vitcore.images.preprocess import to_rgb, to_uint8
from vitviz.figures.predictions import build_prediction_bars
from vitviz.panels import BarChart, Figure, ImagePanel, Stack
from vitviz.panels.panel import make_dynamic_text
from vitviz.panels.quantization import quantize_unsigned
from vitviz.prepared_image import PreparedImage
from vitviz.serialization import Bitmap


def build_pipeline_figure(
    model: Model,
    prepared_image: PreparedImage,
    expected_answer: Answer,
    actual_tensor: Array,
    actual_answer: Answer | None,
) -> Figure:
    stride = max(1, max(actual_tensor.shape) // 512)
    actual_pixels = model.preprocess_config.denormalize(
        np.nan_to_num(actual_tensor[::stride, ::stride, : model.channel_count])
    )
    if actual_answer is None:
        actual_chart = BarChart(
            rows=[], caption="Not run: its size or values do not suit this model."
        )
    else:
        actual_chart = BarChart(rows=build_prediction_bars(model, actual_answer, expected_answer))
    expected_panel = ImagePanel(
        "It expects", image=prepared_image.lossless_bitmap, alt="the right input"
    )
    columns = [
        (
            expected_panel,
            BarChart(rows=build_prediction_bars(model, expected_answer, expected_answer)),
        ),
        (
            ImagePanel("It was given", image=Bitmap(actual_pixels), alt="the given input"),
            actual_chart,
        ),
    ]
    return Figure([Stack(column, column_span=6, mobile_span=6) for column in columns])


def build_patchify_figure(probe: PatchifyProbe, row_indices: Array) -> Figure:
    """Return a figure of each row's source pixels, from the (H, W, C) `row_indices`."""
    row_count, column_count = probe.grid_shape
    y_fractions, x_fractions = np.mgrid[0 : 1 : row_count * 1j, 0 : 1 : column_count * 1j]
    gradient_image = np.stack(
        [70 + 110 * x_fractions, 110 + 70 * y_fractions, np.full_like(x_fractions, 210)], axis=-1
    ).astype(np.uint8)
    base_panel = ImagePanel(
        image=Bitmap(gradient_image), grid=probe.grid_shape, column_span=6, mobile_span=6
    )
    expected_panel = replace(
        base_panel,
        title="Row k should take",
        has_grid_lines=True,
        caption=make_dynamic_text(
            "patch", [f"Row {row_index}." for row_index in range(row_count * column_count)]
        ),
        hint="Point at another patch.",
        alt="the right patch",
    )
    actual_panel = replace(
        base_panel,
        title="It took",
        pixel_row_indices=row_indices[..., np.arange(3) % probe.channel_count],
        alt="the pixels that the row took",
    )
    return Figure(
        [expected_panel, actual_panel],
        selections={"patch": column_count + 1},
        model=f"probe {probe}",
    )


def build_pipeline_pair_figure(training_tensor: Array, serving_tensor: Array) -> Figure:
    def build_tensor_panel(title: str, tensor: Array) -> ImagePanel:
        stride = max(1, max(tensor.shape) // 512)
        pixels = np.nan_to_num(tensor[::stride, ::stride, :3].astype(float))
        bitmap = Bitmap(to_rgb(to_uint8((pixels - pixels.min()) / (np.ptp(pixels) or 1))))
        caption = f"Its values run from {pixels.min():.3g}, drawn black, to {pixels.max():.3g}."
        return ImagePanel(
            title, image=bitmap, caption=caption, column_span=6, mobile_span=6, alt="the tensor"
        )

    return Figure(
        [
            build_tensor_panel("Training", training_tensor),
            build_tensor_panel("Serving", serving_tensor),
        ]
    )


def build_injected_bug_figure(
    model: Model,
    prepared_image: PreparedImage,
    bug_name: str,
    layer_number: int,
    *answer_attention_pairs: tuple[Answer, Array],
) -> Figure:
    """Return a figure of the answer and first-token attention, without and with the bug."""
    (expected_answer, _), (buggy_answer, _) = answer_attention_pairs
    panels: list[ImagePanel | BarChart] = []
    max_abs_error = np.abs(expected_answer.outputs - buggy_answer.outputs).max()
    change_caption = (
        f"The {'logits' if model.labels else 'outputs'} move by up to {max_abs_error:.2g}."
    )
    for title, (answer, attention_weights) in zip(
        ("Right", "With the bug"), answer_attention_pairs
    ):
        attention_panel = ImagePanel(
            title,
            image=prepared_image.display_bitmap,
            grid=prepared_image.grid_shape,
            heatmap=quantize_unsigned(prepared_image.grid.to_map(attention_weights), "weight"),
            selection=None,
            caption=f"Where {prepared_image.grid.get_token_name(0)} looks in layer {layer_number}.",
            column_span=3,
            mobile_span=6,
            alt="attention on the photo",
        )
        caption = change_caption if answer is buggy_answer else ""
        panels += [
            attention_panel,
            BarChart(
                f"{title}: its answer",
                rows=build_prediction_bars(model, answer, expected_answer),
                caption=caption,
                column_span=3,
                mobile_span=6,
            ),
        ]
    return Figure([*panels], subject=bug_name)
