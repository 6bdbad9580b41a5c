"""The inputs of each check: vit-small's weights and activations, slices of them and edge values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from vitcore.arrays import Array
from vitcore.exercises.parameters import Parameters, export_parameters
from vitcore.exercises.steps import EXERCISES, Exercise
from vitcore.images import read_image
from vitcore.loading import load
from vitcore.model.patches import patchify
from vitcore.model.position_table import get_position_table

MODEL_NAME = "vit-small"
_IMAGE_PATH = Path(__file__).parent / "coffee.webp"  # the sample, as vit-small crops it
_SIZE_HINT = "Take every size from the arguments, and not from vit-small."
_SINGLE_HINT = "An axis of length 1 is still an axis: look for a squeeze or a special case."
_OVERFLOW_HINT = "exp overflows above 88 in float32, and rounds to 0 below −104. See step 4."
_EPS_HINT = "Here eps is large enough to matter: check that it is used, and where."


@dataclass(frozen=True, eq=False)
class Case:
    exercise: Exercise
    description: str
    arguments: Parameters
    hint: str = ""  # shown if this case fails and a typical case, which has none, passes
    tolerance: float = 1e-4  # relative; float32 rounding stays below a tenth of it

    @cached_property
    def valid_results(self) -> list[Array]:
        return list(self.exercise.iter_valid_results(self.arguments))

    @property
    def expected(self) -> Array:
        return self.valid_results[0]


@cache
def get_cases(exercise_name: str) -> tuple[Case, ...]:
    """Return the cases of an exercise. The first is the most typical."""
    return tuple(case for case in _build_cases() if case.exercise.name == exercise_name)


def make_case(name: str, description: str, *values: Any, **options: Any) -> Case:
    exercise = EXERCISES[name]
    arguments = dict(zip(exercise.parameter_names, values, strict=True))
    return Case(exercise, description, arguments, **options)


@cache
def _build_cases() -> list[Case]:
    model = load(MODEL_NAME)
    pixels = model.preprocess_config.normalize(read_image(_IMAGE_PATH)).astype(np.float32)
    run = model.run(pixels, keep=["2.*", "8.mlp.sum", "11.mlp.hidden"])
    params = export_parameters(model)
    crop_params = params | {
        "positions": get_position_table(model.weights, 6, 6),
        "blocks": params["blocks"][:2],
    }
    return [
        *_iter_input_cases(pixels, params),
        *_iter_layer_norm_cases(run["2.attention.skip"], run["8.mlp.sum"], params["blocks"][1]),
        *_iter_softmax_cases(run["2.attention.scores"]),
        *_iter_attention_cases(*(run[f"2.attention.{name}"] for name in ("query", "key", "value"))),
        *_iter_multi_head_cases(run["2.attention.norm"], params["blocks"][1]),
        *_iter_mlp_cases(run["2.mlp.norm"], run["11.mlp.hidden"], params["blocks"][1]),
        *_iter_block_cases(run["2.attention.skip"], run["8.mlp.sum"], params["blocks"]),
        *_iter_vit_cases(pixels, params, crop_params),
    ]


def _slice_block(block: Parameters, width: int, hidden_width: int) -> Parameters:
    """Return the first `width` features of each array of `block`, as a narrower block."""
    full_width = len(block["b_out"])
    indices_by_length = {
        full_width: np.arange(width),
        3 * full_width: (np.arange(3)[:, None] * full_width + np.arange(width)).ravel(),
        len(block["b1"]): np.arange(hidden_width),
    }
    return {
        name: array[np.ix_(*(indices_by_length[length] for length in array.shape))]
        for name, array in block.items()
    }


def _slice_embedding(
    params: Parameters, patch_count: int, patch_length: int, width: int
) -> Parameters:
    return {
        "w_patch": params["w_patch"][:patch_length, :width],
        "b_patch": params["b_patch"][:width],
        "cls": params["cls"][:, :width],
        "positions": params["positions"][: patch_count + 1, :width],
    }


def _iter_input_cases(pixels: Array, params: Parameters) -> Iterator[Case]:
    yield make_case("patchify", "a square photo", pixels, 16)
    for description, image, patch_size, hint in [
        ("a wide photo", pixels[32:192], 16, "Here H and W differ: take each from the image."),
        ("a tall photo with smaller patches", pixels[:, 42:182], 7, _SIZE_HINT),
        ("a photo with one channel", pixels[:96, :160, :1], 32, _SIZE_HINT),
        ("a photo that is one patch", pixels[90:114, 90:114], 24, _SINGLE_HINT),
        ("patches of one pixel", pixels[100:106, 100:110], 1, _SINGLE_HINT),
    ]:
        yield make_case("patchify", description, image, patch_size, hint=hint)

    patches = patchify(pixels, 16)
    for description, sizes, hint in [
        ("a photo's patches", (196, 768, 384), ""),
        ("fewer and smaller patches", (15, 48, 40), _SIZE_HINT),
        ("one patch", (1, 12, 8), _SINGLE_HINT),
    ]:
        embedding = _slice_embedding(params, *sizes).values()
        yield make_case(
            "embed", description, patches[: sizes[0], : sizes[1]], *embedding, hint=hint
        )


def _iter_layer_norm_cases(z: Array, late_z: Array, block: Parameters) -> Iterator[Case]:
    faint_z = z[:9] * np.float32(1e-3)
    faint_z[4] = 0
    for description, x, epsilon, hint in [
        ("the tokens that enter block 2", z, 1e-6, ""),
        ("fewer and narrower tokens", z[:13, :10], 1e-6, _SIZE_HINT),
        ("tokens with very large features", late_z, 1e-6, ""),
        ("tokens with almost no variance", faint_z, 1e-6, _EPS_HINT),
        ("another eps", z[:13, :40], 0.1, _EPS_HINT),
        ("one token", z[5:6], 1e-6, _SINGLE_HINT),
        ("one token as a vector", z[0], 1e-6, "x may be (D,): normalize along the last axis."),
    ]:
        gain, bias = (block[name][: x.shape[-1]] for name in ("norm1_gain", "norm1_bias"))
        yield make_case("layer_norm", description, x, gain, bias, epsilon, hint=hint)


def _iter_softmax_cases(scores: Array) -> Iterator[Case]:
    row_offsets = np.array([[1000], [0], [-1000], [100], [-200]], np.float32)
    axis_hint = "x may have any number of axes, and softmax runs along the last."
    for description, x, hint in [
        ("one head's attention scores", scores[0], ""),
        ("scores with more columns than rows", scores[1, :7, :30], _SIZE_HINT),
        ("the scores of several heads", scores[:3, :11, :20], axis_hint),
        ("one vector", scores[2, 0, :50], axis_hint),
        ("one column", scores[2, :4, :1], _SINGLE_HINT),
    ]:
        yield make_case("softmax", description, x, hint=hint)
    for description, x in [
        ("scores near 1000", scores[0, :5, :12] + 1000),
        ("rows that range from −1000 to 1000", scores[0, :5, :12] + row_offsets),
        ("scores that lie far apart", scores[0, :5, :12] * 1000),
    ]:
        yield make_case("softmax", description, x, hint=_OVERFLOW_HINT, tolerance=1e-3)


def _iter_attention_cases(q: Array, k: Array, v: Array) -> Iterator[Case]:
    for description, token_count, head_width, hint in [
        ("one head of block 2", 197, 64, ""),
        ("fewer tokens and a narrower head", 13, 24, _SIZE_HINT),
        ("as many tokens as features", 10, 10, "Here shapes cannot tell the axes apart."),
        ("one token", 1, 64, _SINGLE_HINT),
    ]:
        arguments = (array[0, :token_count, :head_width] for array in (q, k, v))
        yield make_case("attention", description, *arguments, hint=hint)
    q, k, v = q[0, :20] * 400, k[0, :20], v[0, :20]
    yield make_case("attention", "very large scores", q, k, v, hint=_OVERFLOW_HINT, tolerance=5e-3)


def _iter_multi_head_cases(x: Array, block: Parameters) -> Iterator[Case]:
    for description, tokens, head_count, hint, tolerance in [
        ("block 2's attention", x, 6, "", 1e-4),
        ("more heads", x[:29], 8, _SIZE_HINT, 1e-4),
        ("fewer and narrower tokens", x[:13, :120] * 3, 5, _SIZE_HINT, 1e-4),
        ("one head", x[:13, :40] * 3, 1, _SINGLE_HINT, 1e-4),
        ("one token", x[:1], 6, _SINGLE_HINT, 1e-4),
        ("very large scores", x[:20] * 20, 6, _OVERFLOW_HINT, 5e-3),
    ]:
        params = _slice_block(block, tokens.shape[1], 1)
        weights = (params[name] for name in ("w_qkv", "b_qkv", "w_out", "b_out"))
        arguments = tokens, *weights, head_count
        yield make_case(
            "multi_head_attention", description, *arguments, hint=hint, tolerance=tolerance
        )


def _iter_mlp_cases(x: Array, hidden: Array, block: Parameters) -> Iterator[Case]:
    extremes = np.array([[-300], [-20], [0], [20], [300]], np.float32)
    for description, values, hint in [
        ("the hidden values of block 11", hidden[:40], ""),
        ("a vector from −6 to 6", np.linspace(-6, 6, 241, dtype=np.float32), "x has any shape."),
        ("values from −300 to 300", extremes, "GELU tends to 0 on the left and x on the right."),
    ]:
        yield make_case("gelu", description, values, hint=hint)
    for description, tokens, hidden_width, hint in [
        ("block 2's MLP", x, 1536, ""),
        ("fewer and narrower tokens", x[:13, :40] * 3, 100, _SIZE_HINT),
        ("one token", x[:1], 1536, _SINGLE_HINT),
    ]:
        params = _slice_block(block, tokens.shape[1], hidden_width)
        weights = (params[name] for name in ("w1", "b1", "w2", "b2"))
        yield make_case("mlp", description, tokens, *weights, hint=hint)


def _iter_block_cases(z: Array, late_z: Array, blocks: list[Parameters]) -> Iterator[Case]:
    narrow_block = _slice_block(blocks[1], 120, 200)
    for description, *arguments, hint in [
        ("block 2 with 37 tokens", z[:37], blocks[1], 6, 1e-6, ""),
        ("a narrower block with other heads", z[:13, :120], narrow_block, 5, 1e-6, _SIZE_HINT),
        ("another eps", z[:13], blocks[1], 6, 0.1, _EPS_HINT),
        ("block 9 with a whole photo", late_z, blocks[8], 6, 1e-6, ""),
    ]:
        yield make_case("block", description, *arguments, hint=hint)


def _iter_vit_cases(pixels: Array, params: Parameters, crop_params: Parameters) -> Iterator[Case]:
    narrow_params = _slice_embedding(params, 15, 64, 120) | {
        "blocks": [_slice_block(block, 120, 200) for block in params["blocks"][:3]],
        "final_gain": params["final_gain"][:120],
        "final_bias": params["final_bias"][:120],
        "w_head": params["w_head"][:120, :10],
        "b_head": params["b_head"][:10],
    }
    crop, narrow_crop = pixels[64:160, 64:160], pixels[60:84, 60:100, :1]
    for description, *arguments, hint in [
        ("the first two blocks with a crop", crop, crop_params, 16, 6, 1e-6, _SIZE_HINT),
        ("a smaller model with a wide crop", narrow_crop, narrow_params, 8, 5, 1e-6, _SIZE_HINT),
        ("another eps", crop, crop_params, 16, 6, 0.1, _EPS_HINT),
        ("all of vit-small with a whole photo", pixels, params, 16, 6, 1e-6, ""),
    ]:
        yield make_case("vit", description, *arguments, hint=hint)
