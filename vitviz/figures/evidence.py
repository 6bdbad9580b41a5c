"""Figures of per-patch evidence for a class, the deletion test and patch masking."""

from dataclasses import replace

from vitcore import Answer, Model
from vitcore.analysis.evidence import CURVE_FRACTIONS
from vitcore.arrays import Array
from vitviz import formatting
from vitviz.figures.predictions import build_prediction_bars, build_score_bar
from vitviz.panels import BarChart, Figure, ImagePanel, MaskPanel, Stack
from vitviz.panels.axes import Axis
from vitviz.panels.charts import BLUE, GRAY, GREEN, ORANGE, Chart, Line
from vitviz.panels.quantization import quantize_evidence, quantize_unsigned, quantize_values
from vitviz.prepared_image import PreparedImage


def build_evidence_panel(
    image: PreparedImage, evidence_map: Array, class_name: str, probability: float
) -> ImagePanel:
    return ImagePanel(
        "Evidence",
        image=image.display_bitmap,
        grid=image.grid_shape,
        heatmap=quantize_evidence(evidence_map),
        caption=f"Orange patches speak for “{class_name}”, and blue ones against it. Its "
        f"probability is {formatting.format_probability(probability)}.",
        alt="a map on the photo",
    )


def build_evidence_figure(
    image: PreparedImage,
    maps_by_name: dict[str, Array],
    class_name: str,
    probability: float,
    contrast_class_name: str = "",
    opacity: float = 0.9,
    is_smooth: bool = True,
) -> Figure:
    """Return a figure of `maps_by_name`: (rows, cols) "Evidence", "Rollout" and "Last layer"."""
    attention_captions = {
        "Rollout": "Attention, followed through all the layers. It is the same for every class.",
        "Last layer": "The mean of its attention heads. It is the same for every class too.",
    }
    evidence_panel = replace(
        build_evidence_panel(image, maps_by_name["Evidence"], class_name, probability),
        heatmap=quantize_evidence(maps_by_name["Evidence"], opacity, is_smooth),
    )
    subject = f"why “{class_name}”"
    if contrast_class_name:
        subject += f" and not “{contrast_class_name}”"
        evidence_panel = replace(
            evidence_panel,
            caption=f"Orange patches favour “{class_name}”, and blue ones “{contrast_class_name}”.",
        )
    attention_panels = []
    for map_name, caption in attention_captions.items():
        heatmap = quantize_unsigned(maps_by_name[map_name], "weight")
        heatmap = replace(heatmap, opacity=0.8 * opacity, is_smooth=is_smooth)
        attention_panels.append(
            replace(evidence_panel, title=map_name, heatmap=heatmap, caption=caption, mobile_span=6)
        )
    return Figure([evidence_panel, *attention_panels], subject=subject)


def build_deletion_chart(curves: dict[str, list[float]], class_name: str) -> Chart:
    lines = [
        Line(map_name, (0, *CURVE_FRACTIONS), curve, color)
        for (map_name, curve), color in zip(curves.items(), (BLUE, GREEN, ORANGE, GRAY))
    ]
    return Chart(
        "Deletion test: lower is better",
        lines,
        Axis("Highest-ranked patches greyed", is_percent=True, limits=(-0.02, 0.92)),
        Axis("Probability of the class", starts_at_zero=True),
        subtitle=class_name,
    )


def describe_deletion_test(curves: dict[str, list[float]]) -> str:
    max_probability = max(max(curve) for curve in curves.values())
    if max_probability < 0.005:
        return "This class is under 0.01 with or without the patches, so the test says little."
    ranked_scores = sorted(
        (sum(curve[1:]) / len(CURVE_FRACTIONS), map_name) for map_name, curve in curves.items()
    )
    ranking_text = ", ".join(
        f"{map_name.lower()} **{score:.3f}**" for score, map_name in ranked_scores
    )
    _, best_map_name = ranked_scores[0]
    warning_text = ""
    if max_probability > 0.1 + curves["Evidence"][0]:
        warning_text = " A class can also rise, when the greyed patches spoke for a rival."
    elif all(curve[-1] > 0.7 * curve[0] for curve in curves.values()):
        warning_text = (
            " This class survives losing most patches under any map, so that says little."
        )
    elif best_map_name != "Evidence":
        warning_text = (
            " One photo is a noisy test, and here another map does better than the evidence."
        )
    return f"The mean probability that is left, best first: {ranking_text}.{warning_text}"


def build_mask_figure(
    model: Model,
    image: PreparedImage,
    masked_indices: tuple[int, ...],
    masked_answer: Answer,
    reference_answer: Answer,
    class_index: int | None,
) -> Figure:
    title = f"{formatting.format_quantity(len(masked_indices), 'patch', 'patches')} grey"
    bar_charts = [
        BarChart(title, rows=build_prediction_bars(model, masked_answer, reference_answer))
    ]
    if class_index is not None:
        probability = float(masked_answer.probabilities[class_index])
        class_bar = build_score_bar(model.labels[class_index], probability)
        bar_charts.append(BarChart("Your class", rows=[replace(class_bar, tone="warn")]))
    mask_panel = MaskPanel(
        "Paint patches out",
        image=image.display_bitmap,
        grid=image.grid_shape,
        masked_cells=masked_indices,
        alt="the photo, with greyed patches",
        column_span=7,
        mobile_span=7,
        hint="Drag or tap to grey patches. Start on a grey one to restore them.",
    )
    prediction_panels = tuple(replace(chart, server_selections=("paint",)) for chart in bar_charts)
    return Figure(
        [mask_panel, Stack(prediction_panels, column_span=5, mobile_span=5)], conditions=title
    )


def build_patch_similarity_figure(image: PreparedImage, cosines: Array, patch_index: int) -> Figure:
    panel = ImagePanel(
        "Similar patches",
        image=image.display_bitmap,
        grid=image.grid_shape,
        heatmap=quantize_values(cosines, "cosine", 0, 1, selection_names=("patch",)),
        column_span=12,
        alt="similarity on the photo",
    )
    return Figure([panel], selections={"patch": patch_index})
