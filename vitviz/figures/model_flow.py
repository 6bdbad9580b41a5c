"""The flow panel of the overview figure: one drawing from the image to the label."""

from dataclasses import replace

import numpy as np

from vitcore import Answer, Model
from vitcore.analysis.overview import Overview
from vitcore.arrays import Array
from vitviz import formatting
from vitviz.panels import Bar, BarChart, DynamicText, FlowLane, FlowStage, ModelFlow, Text
from vitviz.panels.flow import PositionMode
from vitviz.prepared_image import PreparedImage

_MAX_ROW_COUNT = 5
_LOGIT_SAMPLE_SIZE = 48  # of the logits that have no row
_EMBEDDING_FEATURE_COUNT = 32
_WEIGHT_LIMIT_RATIO = 5  # the thickest line, as a multiple of the uniform attention weight
_POOLING_NAMES = {
    "cls": "CLS",
    "mean": "mean",
    "token_mean": "mean",
    "cls+mean": "CLS + mean",
    "cls+distillation": "joined",
    "attention": "pooled",
}


def build_flow_panel(
    model: Model, image: PreparedImage, overview: Overview, similarity_chart: BarChart | None
) -> ModelFlow:
    """Return the flow panel. `similarity_chart` is the result of a model with no head."""
    answer, grid = overview.answer, image.grid
    rows = _build_result_rows(model, answer)
    result_caption = formatting.describe_classes(model) if model.labels else ""
    logits = None if answer.logits is None else _sample_logits(answer.logits, len(rows))
    logit_texts = []
    if logits is not None and model.labels:
        logit_texts = [f"{logit:z.1f}" for logit in logits[: len(rows)]]
    elif logits is None and similarity_chart and similarity_chart.rows:
        rows, result_caption = similarity_chart.rows, str(similarity_chart.caption)
    elif logits is None:
        result_caption = f"The embedding is {formatting.format_values(answer.embedding)}"
    stages = [*_build_input_stages(model, image, overview), *_build_output_stages(model, answer)]
    weight_limit = min(1, _WEIGHT_LIMIT_RATIO / grid.token_count)

    def quantize_weights(weights: Array) -> Array:
        return np.rint(255 * np.minimum(weights / weight_limit, 1)).astype(np.uint8)

    return ModelFlow(
        flow_stages=stages if rows else stages[:-1],
        image=image.display_bitmap,
        grid=image.grid_shape,
        prefix_token_names=grid.prefix_token_names,
        lanes=[
            FlowLane(tokens.start, token_index, _is_pooled(model, tokens.start))
            for tokens, token_index in zip(overview.lane_ranges, overview.lane_token_indices)
        ],
        tokens=_quantize_features(overview.tokens),
        positions=_quantize_features(overview.positions),
        position_mode=_get_position_mode(model, overview),
        weights_to_lanes=quantize_weights(overview.weights_to_lanes),
        weights_from_lanes=quantize_weights(overview.weights_from_lanes),
        self_weights=quantize_weights(overview.self_weights),
        embedding=_quantize_features(answer.embedding[:_EMBEDDING_FEATURE_COUNT]),
        embedding_name=f"{_POOLING_NAMES[model.weights.pooling]} embedding",
        logits=logits,
        logit_texts=logit_texts,
        logits_name="logits" if model.labels else "outputs",
        logit_count=0 if answer.logits is None else len(answer.logits),
        rows=rows,
        caption=_build_caption(model, image, overview, result_caption),
        alt="From photo to label" if model.labels else "From photo to output",
        column_span=12,
    )


def format_percent(probability: float) -> str:
    """Return `probability` as a whole percentage that is never 0% or 100%."""
    return {"0%": "<1%", "100%": ">99%"}.get(text := f"{probability:.0%}", text)


def _quantize_features(values: Array) -> Array:
    """Return `values` as int8. Magnitudes above the 95th percentile saturate."""
    color_limit = np.percentile(np.abs(values), 95) or 1
    return np.rint(127 * np.clip(values / color_limit, -1, 1)).astype(np.int8)


def _is_pooled(model: Model, token_index: int) -> bool:
    is_read_by_part = {
        "cls": token_index == 0,
        "distillation": token_index == 1,
        "mean": token_index >= model.weights.first_patch_index,
        "token_mean": True,
        "attention": True,
    }
    return any(is_read_by_part[part] for part in model.weights.pooling.split("+"))


def _get_position_mode(model: Model, overview: Overview) -> PositionMode:
    positions = model.weights.positions
    if not positions.has_table and not positions.is_rotary:
        return "none"
    if not overview.uses_positions:
        return "off"
    return "added" if positions.has_table else "rotary"


def _sample_logits(logits: Array, row_count: int) -> Array:
    """Return the `row_count` highest of `logits`, then evenly spaced ranks of the rest."""
    top_logits, other_logits = np.split(np.sort(logits)[::-1], [row_count])
    ranks = np.linspace(0, len(other_logits) - 1, min(len(other_logits), _LOGIT_SAMPLE_SIZE))
    return np.concatenate([top_logits, other_logits[np.rint(ranks).astype(int)]], dtype=np.float32)


def _build_result_rows(model: Model, answer: Answer) -> list[Bar]:
    """Return a row for each of the highest outputs of the head."""
    if answer.logits is None:
        return []
    if not model.labels:
        return [
            Bar(f"output {output_index}", 0, f"{answer.logits[output_index]:.4g}")
            for output_index in np.argsort(-answer.logits)[:_MAX_ROW_COUNT]
        ]
    rows = [
        Bar(
            model.labels[class_index],
            probability,
            format_percent(probability),
            "main" if answer.predicted_class_mask[class_index] else "quiet",
        )
        for class_index, probability in answer.top(_MAX_ROW_COUNT)
    ]
    if not answer.predicted_class_mask.any():  # every sigmoid is under 0.5
        rows[0] = replace(rows[0], text=f"no ({rows[0].text})")
    return rows


def _build_input_stages(model: Model, image: PreparedImage, overview: Overview) -> list[FlowStage]:
    height, width, _ = image.crop.shape
    position_text = {
        "added": ", plus its position.",
        "rotary": ". Its position rotates Q and K.",
        "off": ", with no position.",
        "none": ", with no position.",
    }[_get_position_mode(model, overview)]
    block_text = f"each of {model.depth} blocks" if model.depth > 1 else "its one block"
    return [
        FlowStage("1. Photo", f"The model gets {height}×{width} pixels."),
        FlowStage("2. Patches", f"All {image.grid.patch_count:,} are read like words."),
        FlowStage("3. Tokens", f"Each is {model.width:,} numbers{position_text}"),
        FlowStage(
            "4. Encoder",
            f"In {block_text}, attention mixes the tokens, and then an MLP works on each alone.",
        ),
    ]


def _build_output_stages(model: Model, answer: Answer) -> list[FlowStage]:
    if answer.logits is None:
        return [
            FlowStage("5. Embedding", f"{len(answer.embedding):,} numbers describe the photo."),
            FlowStage("6. Similar photos", "A cosine of 1 means the same direction."),
        ]
    if not model.labels:
        number_text = formatting.format_quantity(len(answer.logits), "number")
        return [
            FlowStage("5. Head", f"It turns one embedding into {number_text}."),
            FlowStage("6. Output", "This is what its regression head gives."),
        ]
    logit_text = formatting.format_quantity(len(answer.logits), "logit")
    label_text = "Softmax turns the logits into probabilities."
    if answer.output == "sigmoid":
        label_text = "A sigmoid turns each logit into a probability."
    return [
        FlowStage("5. Head", f"It turns one embedding into {logit_text}, a score for each class."),
        FlowStage("6. Label", label_text),
    ]


def _build_caption(
    model: Model, image: PreparedImage, overview: Overview, result_caption: str
) -> Text:
    grid = image.grid
    token_names = [grid.get_token_name(token_index) for token_index in range(grid.token_count)]
    pooling_text = ""
    if not _is_pooled(model, grid.first_patch_index):
        pooling_text = " A patch reaches the CLS token only through attention."
    lane_count = len(overview.lane_ranges)
    lane_text = f"The model has {grid.token_count:,} tokens, of which {lane_count} are drawn."
    return (
        "Yellow follows ",
        DynamicText(("token",), token_names),
        f".{pooling_text} Thicker lines are larger attention weights. {lane_text} ",
        result_caption,
    )
