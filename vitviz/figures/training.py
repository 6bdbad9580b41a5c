"""Figures that compare a ViT with a CNN: shift response and training results."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import compress
from typing import Any

import numpy as np

from vitcore.arrays import Array
from vitcore.images.preprocess import to_rgb
from vitcore.training.shift_response import ShiftResponse, shift_image
from vitcore.training.tasks import IMAGE_SIZE, TASKS, make_examples
from vitviz import paper_results
from vitviz.panels import Figure, ImagePanel, Paragraph, SmallMultiples, Stack
from vitviz.panels.axes import Axis
from vitviz.panels.charts import BLUE, GRAY, GREEN, ORANGE, PINK, Chart, Line
from vitviz.panels.quantization import quantize_unsigned, quantize_values
from vitviz.prepared_image import PreparedImage
from vitviz.serialization import Bitmap

_STRIP_EXPLANATIONS = {
    "which shape": (
        "Square patches can cut a shape in both directions. A strip is as wide as the picture, so "
        "it holds a whole slice of the shape."
    ),
    "which is left": (
        "A strip across holds both sides of the picture, so one token can already tell left from "
        "right, even with no position embeddings."
    ),
    "which texture": "A texture has no preferred layout, so this is the fair test.",
}
_TOP_1_AXIS = Axis("ImageNet top-1, %")


def build_shift_figure(image: PreparedImage, offset_px: int, response: ShiftResponse) -> Figure:
    display_scale = image.display_bitmap.shape[0] // len(image.crop)
    shifted_bitmap = Bitmap(shift_image(image.display_bitmap.pixels, offset_px * display_scale))
    image_panel = ImagePanel(
        "The shifted photo",
        image=shifted_bitmap,
        grid=image.grid_shape,
        has_grid_lines=True,
        selection=None,
        caption="The grid of patches stays put.",
        alt="the photo",
    )
    convolution_panel = ImagePanel(
        "A convolution",
        image=shifted_bitmap,
        grid=(response.edges.shape[0], response.edges.shape[1]),
        heatmap=replace(quantize_unsigned(response.edges, "edge strength"), opacity=0.55),
        selection=None,
        mobile_span=6,
        caption="This one finds edges. They move with the photo, and change by "
        f"{response.edge_change:.0%}.",
        alt="edges of the shifted photo",
    )
    # The scale is the same for most shifts, so that their maps can be compared.
    max_change = max(2.0, float(response.token_changes.max()))
    token_heatmap = quantize_values(response.token_changes, "change ÷ norm", 0, max_change)
    token_panel = replace(
        convolution_panel,
        title="Patch tokens",
        grid=image.grid_shape,
        heatmap=token_heatmap,
        caption=f"They change by {response.mean_token_change:.0%} on average.",
        alt="how much each token changed",
    )
    return Figure(
        [image_panel, convolution_panel, token_panel], subject=f"shifted by {offset_px} pixels"
    )


def build_study_figure(study: dict[str, Any], task: str) -> Figure:
    """Return the charts and the prose for `task` in the stored data size `study`."""
    accuracies = study["tasks"][task]["accuracy"]
    caption = (
        f"Means of {len(accuracies['ViT'][0])} seeds, with bars from the worst to the best, after "
        f"{study['steps']:,} steps. Each model got the best of the same "
        f"{len(study['rates_tried'])} learning rates."
    )
    # Two charts, because the curves of two different models can coincide at chance level.
    model_chart = _build_data_size_chart(
        "Trained from scratch", study["sizes"], accuracies, ("CNN", "ViT", "ViT, no positions")
    )
    reshape_chart = _build_data_size_chart(
        "Strips in place of square patches",
        study["sizes"],
        accuracies,
        ("ViT", "ViT, flat reshape", "ViT, flat reshape after training"),
    )
    summary, *strip_paragraphs = (Paragraph(caption=text) for text in _describe_study(study, task))
    return Figure(
        [
            Stack((replace(model_chart.to_panel(), caption=caption), summary), column_span=6),
            Stack((reshape_chart.to_panel(), *strip_paragraphs), column_span=6),
        ],
        subject=task,
    )


def _describe_study(study: dict[str, Any], task: str) -> list[str]:
    task_results, example_counts = study["tasks"][task], study["sizes"]
    curves = {name: np.mean(runs, axis=1) for name, runs in task_results["accuracy"].items()}
    final_texts = {name: f"{curve[-1]:.0%}" for name, curve in curves.items()}
    strip_texts = {name: f"{np.mean(runs):.0%}" for name, runs in task_results["strips"].items()}
    leading_counts = compress(example_counts, curves["ViT"] > curves["CNN"] + 0.005)
    leading_text = " and ".join(f"{example_count:,}" for example_count in leading_counts)
    outcome_text = (
        f"is ahead at {leading_text} examples" if leading_text else "never overtakes the CNN"
    )
    summary_text = (
        f"**The ViT, with square patches, {outcome_text}.** With {example_counts[-1]:,} examples "
        f"the CNN scores {final_texts['CNN']} and the ViT {final_texts['ViT']}, or "
        f"{final_texts['ViT, no positions']} without position embeddings."
    )
    if leading_text:
        summary_text += " So a CNN's built-in rules do not give it the lead on every task."
    reshape_text = (
        "**The flat reshape cuts strips of 2×32 pixels, not squares.** A model that was trained on "
        "squares and is then given strips falls to "
        f"{final_texts['ViT, flat reshape after training']}, and that is the bug. A model that is "
        f"trained on strips learns to read them, and scores {final_texts['ViT, flat reshape']}."
    )
    strip_text = (
        f"**Strips or squares?** {_STRIP_EXPLANATIONS[task]} With 256 examples, squares score "
        f"{strip_texts['squares']}, strips across {strip_texts['strips across']}, and strips down "
        f"{strip_texts['strips down']}. Strips across with no position embeddings score "
        f"{strip_texts['strips across, no positions']}."
    )
    return [summary_text, reshape_text, strip_text]


def _build_data_size_chart(
    title: str, dataset_sizes: list[int], accuracies: dict[str, Any], model_names: Sequence[str]
) -> Chart:
    """Return a chart of test accuracy by training set size, with a line for each of `model_names`.

    `accuracies` maps each model name to an array of shape (len(dataset_sizes), seed_count).
    """
    colors = {
        "CNN": ORANGE,
        "ViT": BLUE,
        "ViT, no positions": GRAY,
        "ViT, flat reshape": GREEN,
        "ViT, flat reshape after training": PINK,
    }
    lines = [
        Line(
            model_name,
            dataset_sizes,
            accuracies[model_name],
            colors[model_name],
            dash="dot" if "," in model_name else "solid",
        )
        for model_name in model_names
    ]
    x_axis = Axis("Training examples", dataset_sizes, is_log=True)
    y_axis = Axis("Test accuracy", is_percent=True, limits=(0, 1.03))
    return Chart(title, lines, x_axis, y_axis, plot_height_px=200)


@cache
def build_paper_figure() -> Figure:
    charts = _build_paper_data_chart(), _build_paper_compute_chart()
    return Figure([chart.to_panel(column_span=6) for chart in charts])


def _build_paper_data_chart() -> Chart:
    lines = [
        Line(model_name, paper_results.PRETRAINING_IMAGE_MILLIONS, model_accuracies, color)
        for (model_name, model_accuracies), color in zip(
            paper_results.TOP_1_ACCURACY.items(), (BLUE, PINK, GRAY)
        )
    ]
    x_axis = Axis(
        "Pre-training images, millions", paper_results.PRETRAINING_IMAGE_MILLIONS, is_log=True
    )
    title = "The larger ViT wins only with more data"
    return Chart(
        title,
        lines,
        x_axis,
        _TOP_1_AXIS,
        subtitle=f"{paper_results.CITATION}, Table 5",
        plot_height_px=190,
    )


def _build_paper_compute_chart() -> Chart:
    lines = [
        Line(
            model_name,
            [exaflops for exaflops, _ in points],
            [accuracy for _, accuracy in points],
            color,
        )
        for (model_name, points), color in zip(
            paper_results.ACCURACY_BY_COMPUTE.items(), (BLUE, ORANGE)
        )
    ]
    x_axis = Axis("Pre-training exaFLOPs", is_log=True)
    title = "With 300 million images, ViTs lead"
    return Chart(
        title,
        lines,
        x_axis,
        _TOP_1_AXIS,
        subtitle=f"{paper_results.CITATION}, Table 6",
        plot_height_px=190,
    )


def build_accuracy_chart(
    title: str,
    step_numbers: Sequence[int],
    accuracies: dict[str, list[float]],
    total_step_count: int,
) -> Chart:
    lines = [
        Line(model_name, step_numbers, model_accuracies, color)
        for (model_name, model_accuracies), color in zip(accuracies.items(), (BLUE, ORANGE))
    ]
    y_axis = Axis("Test accuracy", is_percent=True, limits=(0, 1.03))
    return Chart(title, lines, Axis("Step", limits=(0, total_step_count + 10)), y_axis)


def build_training_figure(
    task: str, cosines: Array | None, uses_flat_reshape: bool = False, conditions: str = ""
) -> Figure:
    """Return a figure of four examples of `task`, and the position `cosines` unless None."""
    images, class_indices = make_examples(task, 4, seed=3)
    example_panel = SmallMultiples(
        "Examples",
        maps=Bitmap(to_rgb(images).reshape(-1, IMAGE_SIZE, 3), is_lossless=True),
        map_count=4,
        grid=(IMAGE_SIZE, IMAGE_SIZE),
        column_count=4,
        top_labels=[TASKS[task][class_index] for class_index in class_indices],
        column_span=12,
        max_size_px=80,
        alt="examples of the task",
    )
    if cosines is None:
        return Figure([example_panel], subject=task)
    caption = ""
    if uses_flat_reshape:
        caption = "Each cell is a strip: the top four fill the first row, and so on."
    position_panel = SmallMultiples(
        "The ViT's position embeddings",
        maps=quantize_values(cosines, "cosine to each place", -1, 1, selection_names=("map",)),
        map_count=16,
        grid=(4, 4),
        column_count=4,
        column_span=9,
        mobile_span=9,
        caption=caption,
        alt="similarity maps",
    )
    return Figure(
        [example_panel, position_panel], model="a small ViT", subject=task, conditions=conditions
    )
