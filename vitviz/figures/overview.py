"""The overview figure of a complete forward pass."""

from dataclasses import replace

import numpy as np

from vitcore import Answer, Model
from vitcore.analysis.descriptions import (
    describe_embedding,
    describe_head_layers,
    describe_positions,
)
from vitcore.analysis.overview import SAMPLE_SIZE, Overview
from vitcore.analysis.positions import has_sinusoidal_table
from vitviz import formatting
from vitviz.figures.model_flow import build_flow_panel, format_percent
from vitviz.panels import (
    BarChart,
    DynamicText,
    EncoderBlocks,
    Figure,
    GuidedTour,
    SmallMultiples,
    TourStep,
)
from vitviz.panels.panel import make_dynamic_text
from vitviz.panels.quantization import DIVERGING_PALETTE, quantize_rows, quantize_values
from vitviz.prepared_image import PreparedImage

_BLOCK_STEP_DESCRIPTIONS = {
    "LayerNorm": "LayerNorm puts each token's numbers on a standard scale.",
    "Q": "Each token makes a query: what it is looking for.",
    "K": "Each token makes a key: what it has to offer.",
    "V": "Each token makes a value: what it hands over to those that look at it.",
    "Weights": "Every query meets every key. Softmax turns the scores into attention weights.",
    "Mix": "Each token takes the weighted mean of the values, and that is added to the stream.",
    "MLP": "A small network then widens each token by itself, and narrows it again.",
    "Output": "That is added to the stream too. The result has the shape that came in.",
}
BLOCK_PART_NAMES = tuple(_BLOCK_STEP_DESCRIPTIONS)
# Titles of the linked app pages: for each stage of the flow, and for each panel below it.
_STAGE_PAGES = ("Wrong reshape", "Patches", "Positions", "Attention", "", "Why this label")
_PANEL_PAGES = ("Attention", "Encoder block")
DETAIL_PAGES = frozenset(_STAGE_PAGES + _PANEL_PAGES) - {""}


def build_overview_figure(
    model: Model,
    image: PreparedImage,
    overview: Overview,
    token_index: int,
    layer_number: int,
    output_panel: BarChart | None = None,
    has_page_links: bool = False,
) -> Figure:
    """Return the flow from the image to the label, its guided tour, and the blocks in detail.

    A saved SVG or PNG has only the flow, so that it fits a slide.
    `output_panel` has the result rows and caption of a model with no head.
    """
    grid = image.grid
    token_names = [grid.get_token_name(token_index) for token_index in range(grid.token_count)]
    flow_panel = build_flow_panel(model, image, overview, output_panel)
    detail_panels = [
        _build_encoder_panel(model, image, overview, DynamicText(("token",), token_names)),
        _build_activation_panel(model, overview),
    ]
    detail_panels = [replace(panel, is_in_saved_image=False) for panel in detail_panels]
    if has_page_links:
        linked_stages = [
            replace(stage, detail_page=page_title)
            for stage, page_title in zip(flow_panel.flow_stages, _STAGE_PAGES)
        ]
        flow_panel = replace(flow_panel, flow_stages=linked_stages)
        detail_panels = [
            replace(panel, detail_page=page_title)
            for panel, page_title in zip(detail_panels, _PANEL_PAGES)
        ]
    part_index = BLOCK_PART_NAMES.index("Weights")
    return Figure(
        [_build_tour(model, image, overview), flow_panel, *detail_panels],
        selections={"token": token_index, "layer": layer_number - 1, "part": part_index},
        subject="the whole model",
    )


def _describe_position_step(model: Model, overview: Overview) -> str:
    positions, position_name = model.weights.positions, describe_positions(model.weights)
    if not position_name:
        return "This model has no position embeddings, so nothing tells it where a patch was."
    if not overview.uses_positions:
        return (
            f"{position_name.capitalize()} are switched off, so nothing tells the model where a "
            "patch was."
        )
    sentences = []
    if positions.has_table:
        source = "learned" if formatting.is_trained(model) else "random"
        source = "sinusoidal" if has_sinusoidal_table(model) else source
        sentences.append(f"A {source} position embedding is added to each token.")
    if positions.is_rotary:
        sentences.append(
            "Each patch's place sets angles that turn its query and key in every block."
        )
    return " ".join([*sentences, "Nothing else tells the model where a patch was."])


def _build_encoder_panel(
    model: Model, image: PreparedImage, overview: Overview, token_text: DynamicText
) -> EncoderBlocks:
    depth, token_count, row_count, column_count = overview.attention_maps.shape
    attention_rows = overview.attention_maps.reshape(depth, token_count, -1)
    outlier_masks = overview.high_norm_masks.reshape(depth, 1, -1)
    predicted_labels = [
        model.labels[answer.label] if model.labels else "" for answer in overview.layer_answers
    ]
    if model.labels:
        [(class_index, _)] = overview.answer.top(1)
        score_caption = (
            "With each is the head's best guess so far. The bar is always the probability of the "
            f"final answer, “{model.labels[class_index]}”."
        )
    else:
        score_caption = "With each is a bar for the cosine to the final embedding."
    return EncoderBlocks(
        "Block by block",
        image=image.display_bitmap,
        attention_maps=quantize_rows(attention_rows, "", ("layer", "token"), outlier_masks),
        grid=(row_count, column_count),
        predicted_labels=predicted_labels,
        scores=[float(answer.support_for(overview.answer)) for answer in overview.layer_answers],
        caption=(
            "The pictures show where ",
            token_text,
            " looks in each block. Each block adds to the blue line, the residual stream. "
            + score_caption,
        ),
        hint="Pick a block to open it below.",
        column_span=12,
        alt="attention and the best guess in each block",
    )


def _build_activation_panel(model: Model, overview: Overview) -> SmallMultiples:
    rms = np.sqrt(np.square(overview.block_activations).mean(axis=(2, 3)))
    color_limits = np.maximum(2.5 * rms, 1e-30)
    descriptions = dict(_BLOCK_STEP_DESCRIPTIONS)
    if model.weights.positions.is_rotary and overview.uses_positions:
        for step_label in ("Q", "K"):
            descriptions[step_label] += " A patch's is then rotated by its place."
    captions = [
        f"{description} Orange is positive and blue negative, in a sample of its numbers."
        for description in descriptions.values()
    ]
    return SmallMultiples(
        (
            "Inside block ",
            DynamicText(("layer",), [str(layer_index + 1) for layer_index in range(model.depth)]),
        ),
        maps=quantize_values(
            overview.block_activations,
            "",
            -color_limits,
            color_limits,
            selection_names=("layer", "part"),
            palette=DIVERGING_PALETTE,
        ),
        map_count=len(_BLOCK_STEP_DESCRIPTIONS),
        grid=(SAMPLE_SIZE, SAMPLE_SIZE),
        column_count=len(_BLOCK_STEP_DESCRIPTIONS),
        mobile_column_count=4,
        map_selections=("part",),
        is_map_selectable=True,
        top_labels=list(_BLOCK_STEP_DESCRIPTIONS),
        bottom_labels=[formatting.format_shape(shape) for shape in overview.block_shapes],
        height_ratio=0.6,
        caption=make_dynamic_text("part", captions),
        column_span=12,
        alt="the tensors of one block",
    )


def _build_tour(model: Model, image: PreparedImage, overview: Overview) -> GuidedTour:
    patch_text = (
        f"Its {image.grid.patch_count} patches are read off in order, like the words of a sentence."
    )
    token_text = f"One matrix turns each patch into a token, a vector of {model.width} numbers."
    if len(model.weights.cls) > 1:
        token_text += " Two extra tokens, CLS and distillation, go in front."
    elif len(model.weights.cls):
        purpose = " to collect the answer" if "cls" in model.weights.pooling else ""
        token_text += f" An extra token, CLS, goes in front{purpose}."
    steps = [
        TourStep("The photo is resized, and a grid is laid over it.", stage_index=0),
        TourStep(patch_text, stage_index=1),
        TourStep(token_text, stage_index=2),
        TourStep(_describe_position_step(model, overview), stage_index=2),
        TourStep(
            "In a block, attention lets every token take in the others. An MLP then works on each "
            "token alone.",
            stage_index=3,
        ),
        TourStep(
            "Every block has these same steps, each with its own weights.",
            stage_index=3,
            animated_layer_count=model.depth,
        ),
        *_build_output_steps(model, overview.answer),
    ]
    return GuidedTour(
        steps=steps,
        intro_text="Send the photo through the model, or point at a patch to follow it.",
        column_span=12,
    )


def _build_output_steps(model: Model, answer: Answer) -> list[TourStep]:
    embedding_text = describe_embedding(model.weights)
    if answer.logits is None:
        output_text = (
            f"The result is {embedding_text}: one vector that describes the photo, called its "
            "embedding."
        )
        return [TourStep(output_text, stage_index=4)]
    head_text = f"The head is {describe_head_layers(model.weights)}. It reads {embedding_text}"
    if not model.labels:
        return [
            TourStep(f"{head_text}.", stage_index=4),
            TourStep(f"It predicts {formatting.format_values(answer.logits)}", stage_index=5),
        ]
    [(class_index, probability)] = answer.top(1)
    activation_name = "A sigmoid" if answer.output == "sigmoid" else "Softmax"
    label_text = (
        f"“{model.labels[class_index]}” has the highest logit, {answer.logits[class_index]:.1f}. "
        f"{activation_name} turns that into a probability of {format_percent(probability)}."
    )
    return [
        TourStep(f"{head_text}, and gives each class a score, called its logit.", stage_index=4),
        TourStep(label_text, stage_index=5),
    ]
