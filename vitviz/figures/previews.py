"""The embedding panel for models with no head, and the sidebar's crop preview."""

from vitcore import Answer
from vitviz.figures.predictions import build_score_bar
from vitviz.panels import BarChart, Figure, ImagePanel
from vitviz.serialization import Bitmap

REFERENCE_NAME = "this photo"


def build_embedding_panel(
    answer: Answer, sample_answers: dict[str, Answer], reference: Answer | None = None
) -> BarChart:
    """`reference` is the same image's answer with positions on, if `answer` has them off."""
    caption = "This model has no classes. Bars show the cosine to each sample's embedding."
    if reference:
        sample_answers = {REFERENCE_NAME: reference} | sample_answers
        caption += f" The bar “{REFERENCE_NAME}” is the cosine to its own, with positions on."
    bars = [
        build_score_bar(sample_name, sample_answer.support_for(answer))
        for sample_name, sample_answer in sample_answers.items()
    ]
    return BarChart(rows=sorted(bars, key=lambda bar: -bar.fraction), caption=caption)


def build_crop_figure(preview_image: Bitmap, crop_box: tuple[float, ...], caption: str) -> Figure:
    """Return a figure of `preview_image` with the region outside `crop_box` dimmed."""
    panel = ImagePanel(
        image=preview_image,
        crop_box=crop_box,
        height_ratio=0.55,
        caption=caption,
        alt="The photo and its crop",
        column_span=12,
    )
    return Figure([panel])
