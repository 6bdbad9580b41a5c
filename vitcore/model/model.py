"""The `Model` class: weights, preprocessing config and class names."""

import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property

import numpy as np

from vitcore.arrays import Array
from vitcore.errors import InputError
from vitcore.images import ImageLike, to_image_array
from vitcore.images.preprocess import PreprocessConfig
from vitcore.model.answer import UNSTATED_OUTPUT_ERROR, Answer
from vitcore.model.forward import forward
from vitcore.model.head import Head, HeldOutScore
from vitcore.model.patches import Grid, get_grid_size
from vitcore.model.readout import apply_head, count_pooled_tokens, pool
from vitcore.model.run import Run, forward_sharded, trace_shapes
from vitcore.model.steps import POSITION_STEPS, Step
from vitcore.model.taps import (
    Edits,
    Hook,
    identity_tap,
    make_isolated_tap,
    make_recording_tap,
    make_replay_edits,
    zero_out,
)
from vitcore.model.text import TextModel, validate_class_prompts
from vitcore.model.weights import OutputType, Weights, count_parameters, iter_arrays, map_arrays
from vitcore.validation import describe_value, validate_arguments, validate_int


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    weights: Weights = field(repr=False)
    preprocess_config: PreprocessConfig
    labels: tuple[str, ...] = field(repr=False)  # empty for a model with no classes
    text_model: TextModel | None = field(default=None, repr=False)  # SigLIP's text encoder
    held_out: HeldOutScore | None = field(default=None, repr=False)  # set by `fit_head`
    training_hashes: tuple[bytes, ...] = field(default=(), repr=False)  # as in `Head`

    def __post_init__(self) -> None:
        for array in iter_arrays(self.weights):  # read-only, because threads share a model
            array.flags.writeable = False

    @validate_arguments
    def prepare(self, image: ImageLike, size: int | None = None, whole: bool = False) -> Array:
        """Resize, crop and normalize `image` for this checkpoint, and return (H, W, C) pixels.

        `size` overrides the input resolution in pixels. `whole` keeps the aspect ratio and skips
        the crop.
        """
        image_array = to_image_array(image)
        transform = self.preprocess_config.transform
        if transform and not self.preprocess_config.mean and size is None and not whole:
            pixels = transform(image_array)  # no config reproduces it
            height, width = (length - length % self.patch_size for length in pixels.shape[:2])
            return pixels[:height, :width].astype(self.dtype)
        preprocess_config = self.resolve_preprocess_config(image_array, size, whole)
        return preprocess_config.normalize(preprocess_config.resize_and_crop(image_array)).astype(
            self.dtype
        )

    @property
    def stated_preprocess_config(self) -> PreprocessConfig:
        """Return `preprocess_config`. Raise `InputError` if it is unstated or only a callable."""
        self.preprocess_config.validate_stated()
        return self.preprocess_config

    def validate_output_stated(self) -> None:
        """Raise `InputError` if the model has a head whose output type is unstated."""
        if self.weights.head and self.weights.output is None:
            raise InputError(UNSTATED_OUTPUT_ERROR)

    def resolve_preprocess_config(
        self, image: Array, size: int | None = None, whole: bool = False
    ) -> PreprocessConfig:
        """Return the preprocessing config for `image`, with `size` and `whole` as in `prepare`."""
        preprocess_config = self.stated_preprocess_config
        if size is not None:
            size = validate_int("size", size, minimum=self.patch_size)
            if size % self.patch_size:
                lower_size = size - size % self.patch_size
                raise InputError(
                    f"The patch size, {self.patch_size}, does not divide size={size}; "
                    "expected a multiple. "
                    f"Try {lower_size} or {lower_size + self.patch_size}."
                )
            preprocess_config = preprocess_config.with_input_size(size, size)
        height, width = image.shape[:2]
        if whole:
            return preprocess_config.fit_whole_image(height, width, self.patch_size)
        return preprocess_config.resolve_input_size(height, width, self.patch_size)

    @validate_arguments
    def run(
        self,
        pixels: Array,
        positions: bool = True,
        tap: Hook | Edits | None = None,
        keep: str | Sequence[str] = (),
    ) -> Run:
        """Run the forward pass on preprocessed `pixels`, (..., H, W, C), and return its record.

        `positions=False` zeroes the position embeddings and any rotation. `tap` is a function
        called at every step, or a dict of step name -> edit. `keep` names the steps to record.
        Names may contain `*`.
        `tap` receives copies, and is not called again when a step is recorded on demand.
        """
        pixels = self.validate_pixels(pixels, allow_batch=True)
        keep_patterns = (
            list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
        )
        self._validate_step_patterns([*keep_patterns, *(tap if isinstance(tap, Mapping) else ())])
        replacements: dict[str, Array] = {}
        user_tap = identity_tap if tap is None else make_isolated_tap(tap, replacements)
        steps: list[Step] = []
        activations: dict[str, Array] = {}

        def record_step(step_name: str, activation: Array) -> Array:
            steps.append(Step.from_array(step_name, activation))
            if step_name in POSITION_STEPS and not positions:
                activation = zero_out(activation)
            return user_tap(step_name, activation)

        recording_tap = make_recording_tap(
            activations, "final_norm", *keep_patterns, inner_tap=record_step
        )
        if tap is None:
            answer = forward_sharded(pixels, self.weights, recording_tap, keep_patterns)
        else:  # it may replace any step, with an array of any shape
            answer = forward(pixels, self.weights, recording_tap)
        return Run(
            answer,
            self.get_grid(pixels),
            activations,
            lambda step_name: self.run(
                pixels, positions, make_replay_edits(replacements) or None, keep=step_name
            ),
            lambda: trace_shapes(self.weights, pixels.shape[-3:-1]) if tap is None else (*steps,),
        )

    @validate_arguments
    def answer(self, pixels: Array) -> Answer:
        """Return `run(pixels).answer`, skipping the last block for tokens that are not pooled."""
        pixels = self.validate_pixels(pixels, allow_batch=True)
        return forward_sharded(
            pixels, self.weights, output_token_count=count_pooled_tokens(self.weights)
        )

    def classify_embedding(self, embedding: Array) -> Answer:
        """Apply only the head to `embedding`, (..., embedding_width), without a forward pass."""
        logits = apply_head(embedding, self.weights) if self.weights.head else None
        return Answer(embedding, logits, self.weights.output)

    def with_head(self, head: Head) -> Model:
        """Return a model with the same encoder and with `head` as its classifier."""
        head_layer = map_arrays(lambda array: array.astype(self.dtype), head.layer)
        output_type: OutputType = "softmax" if len(head.labels) > 1 else "sigmoid"
        weights = replace(self.weights, head=head_layer, head_layers=(), output=output_type)
        return replace(
            self,
            weights=weights,
            labels=head.labels,
            held_out=head.held_out,
            training_hashes=head.training_hashes,
        )

    def with_labels(self, labels: Iterable[str] | Mapping[str, str | Iterable[str]]) -> Model:
        """Return a zero-shot classifier whose classes are `labels`.

        Each label is its own prompt, unless `labels` maps each class name to its prompts.
        """
        if self.text_model is None:
            raise InputError(
                f"Model {self.name!r} has no text encoder with its tokenizer files; with_labels "
                "requires both. "
                'Use load("siglip-base"), or pass examples of each class to fit_head.'
            )
        prompts_by_class = validate_class_prompts(labels)
        if len(prompts_by_class) == 1 and self.text_model.weights.bias is None:
            raise InputError(
                "labels has one item; expected two or more, because CLIP only ranks labels against "
                "each other."
            )
        embeddings = [*map(self.text_model.embed_prompts, prompts_by_class.values())]
        return self.with_head(self.text_model.build_head(tuple(prompts_by_class), embeddings))

    def validate_pixels(self, pixels: Array, allow_batch: bool = False) -> Array:
        """Return a copy of `pixels`, (H, W, C), in the model's dtype, or raise `InputError`."""
        if pixels.ndim < 3 or pixels.shape[-1] != self.channel_count:
            raise InputError(
                f"pixels has shape {pixels.shape}; expected (height, width, {self.channel_count})."
            )
        if pixels.ndim > 3 and not allow_batch:
            raise InputError(f"pixels has shape {pixels.shape}; expected one image, not a batch.")
        if pixels.dtype.kind != "f":
            raise InputError(
                f"pixels has dtype {pixels.dtype}; expected a float dtype. "
                "Call model.prepare(image) first."
            )
        if not np.isfinite(pixels).all():
            raise InputError("pixels contains NaN or infinity; expected finite values.")
        return pixels.astype(self.dtype)

    def get_class_index(self, label: int | str) -> int:
        """Return the class index of `label`, an index or a name. An exact-case match wins."""
        if not self.labels:
            raise InputError(
                f"label is {label!r}, but the model has no classes; expected a classifier."
            )
        if not isinstance(label, str):
            return validate_int("label (class index)", label, 0, len(self.labels) - 1)
        matching_indices = [
            class_index for class_index, class_name in enumerate(self.labels) if class_name == label
        ]
        if not matching_indices:
            matching_indices = [
                class_index
                for class_index, class_name in enumerate(self.labels)
                if class_name.casefold() == label.casefold()
            ]
        if len(matching_indices) > 1:
            raise InputError(
                f"label {label!r} matches the classes {matching_indices}; expected one. "
                "Pass a class index."
            )
        if not matching_indices:
            suggestion = _format_suggestion(label, self.labels, "labels")
            raise InputError(f"label is {label!r}; expected a class name. {suggestion}")
        return matching_indices[0]

    def get_grid(self, pixels: Array) -> Grid:
        return Grid(
            *get_grid_size(pixels.shape, self.patch_size),
            self.patch_size,
            self.weights.prefix_token_names,
        )

    @property
    def patch_size(self) -> int:
        return self.weights.patch_size

    @property
    def channel_count(self) -> int:
        return self.weights.channel_count

    @property
    def width(self) -> int:
        return self.weights.patch_embed.weight.shape[1]

    @cached_property
    def embedding_width(self) -> int:
        """Return the input width of the head: the length of `Answer.embedding`."""
        empty_batch = np.zeros((0, self.weights.first_patch_index + 1, self.width), self.dtype)
        return pool(empty_batch, self.weights).shape[-1]

    @property
    def depth(self) -> int:
        return len(self.weights.blocks)

    @property
    def head_count(self) -> int:
        return self.weights.blocks[0].attention.head_count

    @property
    def dtype(self) -> np.dtype:
        return self.weights.patch_embed.weight.dtype

    @cached_property
    def parameter_count(self) -> int:
        return count_parameters(self.weights)

    @cached_property
    def step_names(self) -> list[str]:
        return [step.name for step in trace_shapes(self.weights)]

    def _validate_step_patterns(self, patterns: Sequence[str]) -> None:
        for pattern in patterns:
            if not isinstance(pattern, str):
                raise InputError(
                    f"A step name in keep or tap must be a string; got {describe_value(pattern)}."
                )
            if not fnmatch.filter(self.step_names, pattern):
                suggestion = _format_suggestion(pattern, self.step_names, "step_names")
                raise InputError(
                    f"No step matches {pattern!r}; expected a name in step_names, "
                    f"with layers numbered from 1. {suggestion}"
                )


def _format_suggestion(unmatched_name: str, candidates: Sequence[str], attribute_name: str) -> str:
    """Suggest the `candidates` closest to `unmatched_name`, or else refer to `attribute_name`."""
    word_matches = [
        candidate
        for candidate in candidates
        if unmatched_name.casefold() in candidate.casefold().split()
    ]
    matches = word_matches[:5] or get_close_matches(unmatched_name, candidates, n=1)
    if not matches:
        return f"See model.{attribute_name}."
    return f"Did you mean {' or '.join(map(repr, matches))}?"
