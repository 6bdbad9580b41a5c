"""Figures of zero-shot, fitted and loaded classifier heads."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vitcore import Answer, Model, Report
from vitcore.arrays import Array
from vitcore.model.head import HeldOutScore, Score
from vitcore.model.kernels import sigmoid
from vitcore.model.text import TextModel
from vitcore.model.weights import count_parameters
from vitviz import formatting
from vitviz.figures.predictions import build_prediction_bars
from vitviz.panels import (
    BarChart,
    Figure,
    FlowDiagram,
    Headline,
    ImagePanel,
    MatrixPanel,
    Table,
)
from vitviz.panels.panel import make_dynamic_text
from vitviz.panels.quantization import quantize_signed
from vitviz.prepared_image import PreparedImage

# Thresholds on a label's sigmoid, for the models where one was measured. See docs/benchmarks.md.
MIN_MATCH_PROBABILITY_BY_MODEL = {"siglip-base": 3e-4}


def build_prediction_panels(
    model: Model, image: PreparedImage, answer: Answer, title: str, caption: str
) -> tuple[ImagePanel, BarChart]:
    image_panel = ImagePanel(
        "The photo", image=image.display_bitmap, column_span=4, mobile_span=5, alt="the photo"
    )
    bar_chart = BarChart(
        title,
        rows=build_prediction_bars(model, answer, answer, 8),
        caption=caption,
        column_span=8,
        mobile_span=7,
    )
    return image_panel, bar_chart


def build_zero_shot_figure(model: Model, image: PreparedImage, answer: Answer) -> Figure:
    assert model.text_model
    if len(model.labels) > 1:
        title = "Share among your labels"
        caption = "Shares add up to 1, even when every label is wrong."
    else:
        title, caption = "Its own score", ""
    image_panel, bar_chart = build_prediction_panels(model, image, answer, title, caption)
    top_label = model.labels[answer.label]
    match_probability = float(sigmoid(answer.class_logits).max())
    threshold = MIN_MATCH_PROBABILITY_BY_MODEL.get(model.name)
    score_text = f"With no other label to compete with, it scores {match_probability:.2g} out of 1."
    if model.text_model.weights.bias is None:
        headline = Headline(
            f"“{top_label}” comes closest.",
            caption="This model only ranks labels against each other, so it cannot say that none "
            "of them fits.",
        )
    elif threshold is None:
        headline = Headline(f"“{top_label}” comes closest.", caption=score_text)
    elif match_probability < threshold:
        headline = Headline(
            "None of these labels fits well.",
            caption=f"“{top_label}” comes closest, but its own score is under {threshold:g} out "
            "of 1. An exact description usually scores more, and a very general word may not.",
        )
        bar_chart = replace(bar_chart, rows=[replace(bar, tone="quiet") for bar in bar_chart.rows])
    else:
        headline = Headline(
            f"“{top_label}” fits best.",
            caption=f"{score_text} This model is strict, so anything over {threshold:g} counts as "
            "a fit.",
        )
    return Figure([headline, replace(image_panel, column_span=3), bar_chart], subject="your words")


def _build_encoder_diagram(
    title: str, step_labels: Sequence[str], shapes: Sequence[tuple[int, ...]]
) -> FlowDiagram:
    nodes = [
        (step_label, formatting.format_shape(shape), True)
        for step_label, shape in zip(step_labels, shapes)
    ]
    return FlowDiagram(title, nodes=nodes, skip_connections=[], column_span=6, alt="its steps")


def _build_text_diagram(text_model: TextModel, label: str) -> FlowDiagram:
    """Return the text encoder's steps, with the shapes that they have for `label`."""
    weights = text_model.weights
    token_count = len(text_model.prepare_text(label)[0])
    width, embedding_width = weights.projection.weight.shape
    step_labels = [
        "Split into tokens" if weights.is_causal else "Split into tokens, and pad",
        "Look each up, add positions",
        f"encode: {len(weights.blocks)} blocks" + (", causal mask" if weights.is_causal else ""),
        "Read the last token, project",
    ]
    shapes = [(token_count,), (token_count, width), (token_count, width), (embedding_width,)]
    title = "The closest label's words" if weights.is_causal else "The words"
    return _build_encoder_diagram(title, step_labels, shapes)


def _build_image_diagram(model: Model, image: PreparedImage) -> FlowDiagram:
    has_cls = model.weights.first_patch_index > 0
    step_labels = [
        "Cut into patches",
        "Multiply by E, add CLS and positions" if has_cls else "Multiply by E, add positions",
        f"encode: {model.depth} blocks",
        "Pool by attention" if model.weights.attention_pool else "Read CLS, project",
    ]
    token_shape = (image.grid.token_count, model.width)
    patch_count = image.grid.token_count - model.weights.first_patch_index
    shapes = [(patch_count,), token_shape, token_shape, (model.embedding_width,)]
    return _build_encoder_diagram("The photo", step_labels, shapes)


def _describe_token_markers(tokens_by_label: Sequence[list[str]]) -> str:
    """Explain the word markers in `tokens_by_label`, and any start or end token that they share."""
    all_tokens = [token for tokens in tokens_by_label for token in tokens]
    sentences = []
    if any(token.startswith("▁") for token in all_tokens):
        sentences.append("▁ stands for the space before a word.")
    if any(token.endswith("</w>") for token in all_tokens):
        sentences.append("</w> ends a word.")
    for index, verb in (0, "starts"), (-1, "ends"):
        token, *other_tokens = {tokens[index] for tokens in tokens_by_label}
        if not other_tokens and token.startswith("<") and not token.startswith("<0x"):
            sentences.append(f"{token} {verb} the text.")
    return " ".join(sentences)


def _build_score_table(model: Model, answer: Answer, cosines: Array) -> Table:
    assert model.text_model
    scale, bias = model.text_model.weights.scale, model.text_model.weights.bias
    formula = f"Logit = {scale:.3g} × dot product"
    if bias is None:
        score_header, scores = "Share", answer.probabilities
        formula += ", and a softmax of the logits gives the shares."
    else:
        score_header, scores = "Own score", sigmoid(answer.class_logits)
        formula += f" {'−' if bias < 0 else '+'} {abs(bias):.1f}"
        formula += ", and its sigmoid is the label's own score."
    tokens_by_label = [*map(model.text_model.tokenize, model.labels)]
    rows = [
        [label, f"{cosine:.3f}", f"{logit:.1f}", f"{score:.2g}", " · ".join(tokens)]
        for label, tokens, cosine, logit, score in zip(
            model.labels, tokens_by_label, cosines, answer.class_logits, scores
        )
    ]
    return Table(
        header=["Label", "Dot product", "Logit", score_header, "Its tokens"],
        rows=rows,
        numeric_columns=(1, 2, 3),
        selection="label",
        caption=f"{formula} {_describe_token_markers(tokens_by_label)}",
        hint="Point at a label.",
        column_span=12,
    )


def build_dual_encoder_figure(model: Model, image: PreparedImage, answer: Answer) -> Figure:
    """Return a figure of the text and image encoders and the dot products of their embeddings."""
    assert model.text_model and model.weights.head
    width = model.embedding_width
    text_embeddings = model.weights.head.weight.T / model.text_model.weights.scale
    cosines = text_embeddings @ answer.embedding
    image_embeddings = np.broadcast_to(answer.embedding, text_embeddings.shape)
    product_scale = width**0.5
    scaled_products = text_embeddings * answer.embedding * product_scale
    vectors = np.stack([text_embeddings, image_embeddings, scaled_products], axis=1)
    product_captions = [
        f"The {width} products for “{label}” add up to {cosine:.3f}. They are drawn "
        f"{product_scale:.0f} times larger."
        for label, cosine in zip(model.labels, cosines)
    ]
    product_panel = MatrixPanel(
        "The two embeddings meet",
        heatmap=quantize_signed(vectors, "value", 98, selection_names=("label",)),
        ticks=(["words", "photo", "product"], []),
        row_height_px=24,
        caption=make_dynamic_text("label", product_captions),
        column_span=12,
        alt="two vectors and their product",
    )
    panels = [
        _build_text_diagram(model.text_model, model.labels[answer.label]),
        _build_image_diagram(model, image),
        _build_score_table(model, answer, cosines),
        product_panel,
    ]
    return Figure([*panels], selections={"label": answer.label}, subject="your words")


def _format_accuracy(score: Score) -> str:
    lower_bound, upper_bound = score.interval
    return f"{score.accuracy:.0%} (95% interval: {lower_bound:.0%} to {upper_bound:.0%})."


def _build_accuracy_headline(held_out_score: HeldOutScore, report: Report | None) -> Headline:
    """Return the accuracy on the other splits of `report`, or else that of cross-validation."""
    if report is None or not report.scored_results:
        if held_out_score.too_few:
            return Headline("A class needs more examples.", caption=str(held_out_score))
        caption = (
            f"{held_out_score.correct_count} of {held_out_score.sample_count} photos were right "
            "when they and their near copies were left out of the fit."
        )
        if report:
            caption += f" The other splits hold only copies of photos in “{report.training_split}”."
        return Headline(f"Accuracy: {_format_accuracy(held_out_score)}", caption=caption)
    split_texts = [
        f"{score.correct_count} of {score.sample_count} photos in “{split}”"
        for split, score in sorted(report.splits.items())
        if split not in report.training_splits and score.sample_count
    ]
    caption = (
        f"The head was fitted to “{report.training_split}” and to any photo with no split. "
        f"It is right on {' and '.join(split_texts)}."
    )
    if copy_count := sum(
        bool(result.exclusion_reason) and result.split not in report.training_splits
        for result in report.photos
    ):
        copy_text = "copy of a training photo" if copy_count == 1 else "copies of training photos"
        caption += f" That leaves out {copy_count} {copy_text}."
    return Headline(f"Accuracy: {_format_accuracy(report.score)}", caption=caption)


def compute_head_percent(model: Model) -> float:
    return 100 * count_parameters(model.weights.head) / model.parameter_count


def describe_head_size(model: Model) -> str:
    return (
        f"The new head has {count_parameters(model.weights.head):,} of the "
        f"{model.parameter_count:,} parameters, which is {compute_head_percent(model):.2g}%."
    )


def build_fitted_head_figure(
    model: Model,
    image: PreparedImage,
    answer: Answer,
    image_title: str,
    report: Report | None = None,
) -> Figure:
    headlines = [_build_accuracy_headline(model.held_out, report)] if model.held_out else []
    caption = (
        f"{describe_head_size(model)} A head must pick one of its classes, even for a photo of "
        "something else."
    )
    image_panel, bar_chart = build_prediction_panels(
        model, image, answer, "The new head says", caption
    )
    return Figure([*headlines, replace(image_panel, title=image_title), bar_chart])


def build_loaded_head_figure(model: Model, image: PreparedImage, answer: Answer) -> Figure:
    if not model.labels:
        return Figure([Headline("This model has no classes yet.")])
    caption = formatting.describe_classes(model)
    return Figure([*build_prediction_panels(model, image, answer, "The head in use says", caption)])
