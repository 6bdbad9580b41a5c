"""The residual stream: each layer's output and the norm of each update."""

from dataclasses import dataclass

import numpy as np

from vitcore.arrays import Array
from vitcore.errors import InputError
from vitcore.model import Model
from vitcore.model.answer import Answer
from vitcore.model.forward import read_out
from vitcore.model.run import forward_sharded
from vitcore.validation import validate_arguments


@dataclass(frozen=True)
class ResidualStream:
    """The residual stream of one run."""

    hidden_states: Array  # (layers + 1, n, D): the encoder's input, then each layer's output
    update_norms: Array  # (layers, 2): the median token norm of the attention and MLP updates
    stream_norms: Array  # (layers, 2): the median token norm of the stream before each update
    answer: Answer
    image_shape: tuple[int, ...]  # (H, W, C), which sets the rotation of a rotary model

    @property
    def relative_update_norms(self) -> Array:
        """Return each update norm divided by the stream norm, (layers, 2)."""
        return self.update_norms / self.stream_norms


@validate_arguments
def residual_stream(model: Model, pixels: Array) -> ResidualStream:
    """Run `model` on `pixels`, (H, W, C), and return the hidden states and update norms."""
    norms_by_suffix: dict[str, list[float]] = {"out": [], "skip": []}
    hidden_states = []

    def record_step(step_name: str, activation: Array) -> Array:
        if step_name.endswith(("+positions", ".mlp.sum")):
            hidden_states.append(activation)
        elif step_name.endswith((".out", ".skip")):
            # The median, because high-norm tokens skew the mean.
            median_norm = np.median(np.linalg.norm(activation, axis=-1))
            norms_by_suffix[step_name.rpartition(".")[2]].append(median_norm)
        return activation

    patterns = ["*.out", "*.skip", "*.mlp.sum"]
    answer = forward_sharded(model.validate_pixels(pixels), model.weights, record_step, patterns)
    return ResidualStream(
        np.stack(hidden_states),
        np.reshape(norms_by_suffix["out"], (-1, 2)),
        np.reshape(norms_by_suffix["skip"], (-1, 2)),
        answer,
        pixels.shape,
    )


def validate_stream(model: Model, stream: ResidualStream) -> None:
    """Raise `InputError` unless `model` reproduces the embedding of `stream`."""
    hidden_states = stream.hidden_states
    if len(hidden_states) != model.depth + 1 or hidden_states.shape[-1] != model.width:
        raise InputError(
            f"stream.hidden_states has shape {hidden_states.shape}; expected "
            f"({model.depth + 1}, n, {model.width}). It was recorded from another model."
        )
    embedding = read_out(hidden_states[-1], model.weights).embedding
    if not np.allclose(embedding, stream.answer.embedding, atol=1e-4):
        raise InputError(
            f"stream was recorded from another model; expected a stream from {model.name!r}."
        )
