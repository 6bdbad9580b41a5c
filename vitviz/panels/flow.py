"""The diagram of a whole forward pass, from the image to the label."""

from dataclasses import dataclass
from typing import Literal

from vitcore.arrays import Array
from vitviz.panels.panel import Panel
from vitviz.panels.summaries import Bar
from vitviz.serialization import Bitmap

PositionMode = Literal["added", "rotary", "off", "none"]


@dataclass(frozen=True)
class FlowStage:
    title: str
    caption: str
    detail_page: str = ""  # title of the app page that the stage links to


@dataclass(frozen=True)
class FlowLane:
    """A range of tokens. It displays the selected token if that is in it, else `token_index`."""

    start_index: int
    token_index: int
    is_pooled: bool  # whether the embedding reads its tokens


@dataclass(frozen=True, kw_only=True)
class ModelFlow(Panel):
    """One lane per range of tokens, through all stages. Hovering sets "token" and "layer"."""

    # Image, patches, tokens, encoder, head and, if there are `rows`, the result.
    flow_stages: list[FlowStage]
    image: Bitmap
    grid: tuple[int, int]
    prefix_token_names: tuple[str, ...]
    lanes: list[FlowLane]
    # `tokens`, `positions` and `embedding` are int8, with 127 as the color limit.
    tokens: Array  # (n, features)
    positions: Array  # (n, features)
    position_mode: PositionMode
    # uint8 attention weights, with the axes of `Overview`'s fields of the same names.
    weights_to_lanes: Array
    weights_from_lanes: Array
    self_weights: Array
    embedding: Array
    embedding_name: str
    # float32, in descending order: one per row, then a sample of the rest. None with no head.
    logits: Array | None
    logit_texts: list[str]  # for the leading `logits`
    logits_name: str
    logit_count: int  # before sampling
    rows: list[Bar]  # the result, best first
