"""Common mistakes, each as edits to the reference's steps. A cause never contains the fix.

In an edit, `s` holds the arguments and the steps so far, by name.
"""

from dataclasses import dataclass

import numpy as np

from vitcore.arrays import Array
from vitcore.exercises.parameters import Parameters
from vitcore.exercises.steps import StepEdits
from vitcore.model.activations import ACTIVATION_FUNCTIONS
from vitcore.model.kernels import gelu, sigmoid, softmax, standardize
from vitcore.model.layers import merge_heads, split_heads
from vitcore.model.patches import patchify


@dataclass(frozen=True)
class Mistake:
    fault: str
    cause: str
    edits: StepEdits


def _cut_with_stride(s: Parameters) -> Array:
    row_count, patch_size, column_count, _, channel_count = s["cut"].shape
    cut = s["cut"].reshape(patch_size, row_count, patch_size, column_count, channel_count)
    return cut.transpose(1, 0, 3, 2, 4)


def _swap_image_sides(s: Parameters) -> Array:
    height, width, channel_count = s["image"].shape
    return patchify(s["image"].reshape(width, height, channel_count), s["patch_size"])


def _normalize(s: Parameters, divisor: Array, mean: Array | float | None = None) -> Array:
    mean = s["x"].mean(-1, keepdims=True) if mean is None else mean
    return (s["x"] - mean) / divisor * s["gain"] + s["bias"]


def _get_variance(s: Parameters, axis: int | None = -1, ddof: int = 0) -> Array:
    return s["x"].var(axis, keepdims=True, ddof=ddof)


def _scale_scores(s: Parameters, divisor: float) -> Array:
    """Return the scores with `divisor` in place of √d."""
    return s["attention.scores"] * s["attention.query"].shape[-1] ** 0.5 / divisor


def _divide_by_misaligned_sums(s: Parameters) -> Array:
    exponentials = np.exp(s["attention.scores"] - s["attention.scores"].max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True).mT


def _resplit_heads(split: str) -> StepEdits:
    """Return edits that split q, k and v into heads by "reshape", "interleaved" or "fused"."""

    def resplit(s: Parameters, index: int, name: str) -> Array:
        head_count, token_count, head_width = s[name].shape
        merged = merge_heads(s[name])
        if split == "reshape":
            return merged.reshape(head_count, token_count, head_width)
        if split == "interleaved":
            return merged.reshape(token_count, head_width, head_count).transpose(2, 0, 1)
        qkv = s["attention.norm"] @ s["w_qkv"] + s["b_qkv"]
        return np.split(split_heads(qkv, head_count), 3, axis=-1)[index]

    names = ["attention.query", "attention.key", "attention.value"]
    return {
        name: lambda s, index=index, name=name: resplit(s, index, name)
        for index, name in enumerate(names)
    }


def _get_heads(s: Parameters) -> Array:
    return s["attention.weights"] @ s["attention.value"]


def _attend_with_one_head(s: Parameters) -> Array:
    q, k, v = (merge_heads(s[f"attention.{name}"]) for name in ("query", "key", "value"))
    return softmax(q @ k.T / q.shape[-1] ** 0.5) @ v


def _apply_norm(s: Parameters, x: Array, norm_name: str) -> Array:
    return standardize(x, s["eps"]) * s[f"{norm_name}_gain"] + s[f"{norm_name}_bias"]


_RESHAPE_MERGE: StepEdits = {
    "attention.mixed": lambda s: _get_heads(s).reshape(s["attention.mixed"].shape)
}
_INTERLEAVED_MERGE: StepEdits = {
    "attention.mixed": lambda s: (
        _get_heads(s).transpose(1, 2, 0).reshape(s["attention.mixed"].shape)
    )
}

# fmt: off
_PATCHIFY = [
    Mistake("missing transpose", "Each row is a strip of consecutive pixels, not a square. A "
            "reshape never changes the order of the values, and a patch's pixels are not "
            "consecutive in the image.", {"grouped": lambda s: s["cut"]}),
    Mistake("column order", "The patches are right, but they run down each column of the grid. "
            "They should run along each row.", {"grouped": lambda s: s["grouped"].swapaxes(0, 1)}),
    Mistake("patches transposed", "Each row has the right pixels, but lists them column by "
            "column, which mirrors the patch across its diagonal.",
            {"grouped": lambda s: s["grouped"].swapaxes(2, 3)}),
    Mistake("image transposed", "The image's rows and columns have changed roles, both in the "
            "order of the patches and inside each patch.",
            {"grouped": lambda s: s["grouped"].transpose(1, 0, 3, 2, 4)}),
    Mistake("channels first", "Each row has the right pixels, but lists all the red values, then "
            "green, then blue. These weights expect each pixel's channels side by side.",
            {"grouped": lambda s: s["grouped"].transpose(0, 1, 4, 2, 3)}),
    Mistake("strided patches", "Each row samples the whole image at regular intervals. When an "
            "axis is split in two, it matters which part comes first.", {"cut": _cut_with_stride}),
    Mistake("height and width swapped", "The number of patches down the image and the number "
            "across it have changed roles.", {"patches": _swap_image_sides}),
]
_EMBED = [
    Mistake("CLS last", "The CLS token comes after the patches, so every token has another's "
            "position embedding.", {"+CLS": lambda s: np.roll(s["+CLS"], -1, axis=0)}),
    Mistake("CLS without position", "The CLS token has no position embedding. It should have "
            "one, like every token.",
            {"positions": lambda s: np.vstack([0 * s["cls"], s["positions"][1:]])}),
    Mistake("positions shifted", "Each patch has the position embedding of the token before it. "
            "Row 0 of positions belongs to CLS.",
            {"positions": lambda s: np.vstack([0 * s["cls"], s["positions"][:-1]])}),
    Mistake("one position", "Every token has the same position embedding.",
            {"positions": lambda s: s["positions"][:1]}),
    Mistake("bias on CLS", "b_patch is added to the CLS token too. It belongs to the projection "
            "of the patches.",
            {"+CLS": lambda s: np.vstack([s["cls"] + s["b_patch"], s["tokens"]])}),
]
_LAYER_NORM = [
    Mistake("wrong axis", "Each feature is normalized across the tokens. LayerNorm treats each "
            "token on its own.", {"result": lambda s: _normalize(
                s, (_get_variance(s, 0) + s["eps"]) ** 0.5, s["x"].mean(0))}),
    Mistake("wrong axis", "One mean and one variance are used for all tokens. Each token has its "
            "own.", {"result": lambda s: _normalize(
                s, (_get_variance(s, None) + s["eps"]) ** 0.5, s["x"].mean())}),
    Mistake("mean not subtracted", "The tokens are scaled, but not centered.",
            {"result": lambda s: _normalize(s, (_get_variance(s) + s["eps"]) ** 0.5, 0)}),
    Mistake("mean not subtracted", "The tokens are divided by their root mean square, and not "
            "centered. That is RMSNorm, a different layer.", {"result": lambda s: _normalize(
                s, ((s["x"] ** 2).mean(-1, keepdims=True) + s["eps"]) ** 0.5, 0)}),
    Mistake("no square root", "The tokens are divided by their variance, and not by their "
            "standard deviation.",
            {"result": lambda s: _normalize(s, _get_variance(s) + s["eps"])}),
    Mistake("two square roots", "The square root is taken of the standard deviation, which is "
            "already a square root.",
            {"result": lambda s: _normalize(s, (_get_variance(s) ** 0.5 + s["eps"]) ** 0.5)}),
    Mistake("sample variance", "The variance is divided by D − 1. LayerNorm's is a plain mean.",
            {"result": lambda s: _normalize(s, (_get_variance(s, ddof=1) + s["eps"]) ** 0.5)}),
    Mistake("eps misplaced", "eps is added to the standard deviation. Compare with the equation.",
            {"result": lambda s: _normalize(s, _get_variance(s) ** 0.5 + s["eps"])}),
    Mistake("bias before gain", "The bias is added first, so the gain scales it too.",
            {"result": lambda s: s["result"] + s["bias"] * (s["gain"] - 1)}),
]
_SOFTMAX = [
    Mistake("wrong softmax axis", "The softmax makes each column sum to 1. Each row should.",
            {"attention.weights": lambda s: softmax(s["attention.scores"].mT).mT}),
    Mistake("wrong softmax axis", "The softmax makes the whole array sum to 1. Each row should.",
            {"attention.weights": lambda s: softmax(
                s["attention.scores"].ravel()).reshape(s["attention.scores"].shape)}),
    Mistake("sums misaligned", "The softmax divides each column by the sum of a row. A sum drops "
            "its axis, and broadcasting aligns what is left from the right.",
            {"attention.weights": _divide_by_misaligned_sums}),
    Mistake("maxima misaligned", "The softmax subtracts from each column the maximum of a row. A "
            "maximum drops its axis, and broadcasting aligns what is left from the right.",
            {"attention.weights": lambda s: softmax(
                s["attention.scores"] - s["attention.scores"].max(-1, keepdims=True).mT)}),
    Mistake("softmax twice", "The softmax is applied twice, which makes the weights almost equal.",
            {"attention.weights": lambda s: softmax(s["attention.weights"])}),
    Mistake("no softmax", "The raw scores are used as weights.",
            {"attention.weights": lambda s: s["attention.scores"]}),
]
_ATTENTION = [
    Mistake("scores not scaled", "The scores reach the softmax unscaled, so the weights are too "
            "sharp.", {"attention.scores": lambda s: _scale_scores(s, 1)}),
    Mistake("wrong scale", "The scores are divided by d itself, so the weights are too even.",
            {"attention.scores": lambda s: _scale_scores(s, s["attention.query"].shape[-1])}),
    Mistake("wrong scale", "The scores are scaled by the number of tokens, not by a head's width.",
            {"attention.scores": lambda s: _scale_scores(s, s["attention.key"].shape[-2] ** 0.5)}),
    Mistake("wrong scale", "The scores are multiplied by the factor that should divide them.",
            {"attention.scores": lambda s: _scale_scores(s, s["attention.key"].shape[-1] ** -0.5)}),
    Mistake("scaled after softmax", "The scaling comes after the softmax, so the weights no "
            "longer sum to 1.", {"attention.weights": lambda s: softmax(
                _scale_scores(s, 1)) / s["attention.query"].shape[-1] ** 0.5}),
    Mistake("query and key swapped", "The scores are transposed. Row i should compare token i's "
            "query with every key.", {"attention.scores": lambda s: s["attention.scores"].mT}),
    Mistake("weights transposed", "The values are mixed by the columns of the weights. Token i's "
            "weights are row i.", {"attention.weights": lambda s: s["attention.weights"].mT}),
    Mistake("tokens do not mix", "Each token gets its own value back, and none of the others'.",
            {"attention.weights": lambda s: np.eye(s["attention.weights"].shape[-1])}),
    Mistake("causal mask", "Each token attends only to earlier tokens, as in a language model. A "
            "ViT has no mask.", {"attention.scores": lambda s: np.where(
                np.tri(s["attention.scores"].shape[-1]), s["attention.scores"], -np.inf)}),
]
_EQUAL_WEIGHTS = Mistake(
    "equal weights", "The weights in each row are all equal, although the scores differ. That "
    "happens when large scores are clipped to one limit.",
    {"attention.scores": lambda s: 0 * s["attention.scores"]})
_HEADS = [
    Mistake("one head", "All the features form one head, whatever head_count is. Each head should "
            "have its own attention weights.", {"attention.mixed": _attend_with_one_head}),
    Mistake("wrong scale", "The scores are scaled by a token's width D, not by a head's width d.",
            {"attention.scores": lambda s: _scale_scores(s, len(s["w_out"]) ** 0.5)}),
    *(Mistake("heads split", "The heads are split by a reshape alone, so each holds all the "
              "features of a few tokens. It should hold a few features of all the tokens.",
              {**_resplit_heads("reshape"), **merge}) for merge in ({}, _RESHAPE_MERGE)),
    *(Mistake("heads split", "The features are dealt to the heads in turn. Each head should take "
              "d consecutive features.", {**_resplit_heads("interleaved"), **merge})
      for merge in ({}, _INTERLEAVED_MERGE)),
    Mistake("heads split", "The projection is split into heads first, and then into q, k and v. "
            "These weights have the opposite layout.", _resplit_heads("fused")),
    Mistake("heads merged", "Each head is right, but they are joined by a reshape alone, which "
            "puts several tokens of one head into a row.", _RESHAPE_MERGE),
    Mistake("heads merged", "Each head is right, but their features are interleaved. The heads "
            "should lie side by side.", _INTERLEAVED_MERGE),
    Mistake("no output projection", "The joined heads are returned without the output projection.",
            {"attention.out": lambda s: s["attention.mixed"]}),
]
_GELU = [
    Mistake("wrong activation", "The activation is ReLU, which has a corner at 0 and no dip.",
            {"mlp.gelu": lambda s: ACTIVATION_FUNCTIONS["relu"](s["mlp.hidden"])}),
    Mistake("wrong activation", "The activation is SiLU, whose dip is deeper than GELU's.",
            {"mlp.gelu": lambda s: ACTIVATION_FUNCTIONS["silu"](s["mlp.hidden"])}),
    Mistake("wrong activation", "The activation is the sigmoid approximation of GELU, which is "
            "off by up to 0.02. These weights were trained with the exact one.",
            {"mlp.gelu": lambda s: s["mlp.hidden"] * sigmoid(1.702 * s["mlp.hidden"])}),
    Mistake("erf not scaled", "erf is applied to x itself. Compare with the equation for Φ.",
            {"mlp.gelu": lambda s: gelu(s["mlp.hidden"] * 2**0.5) / 2**0.5}),
    Mistake("no activation", "The values pass through with no activation.",
            {"mlp.gelu": lambda s: s["mlp.hidden"]}),
]
_MLP = [
    Mistake("extra activation", "GELU is applied after the second layer too.",
            {"mlp.out": lambda s: gelu(s["mlp.out"])}),
    Mistake("activation misplaced", "GELU comes after the second layer, not between the two.",
            {"mlp.gelu": lambda s: s["mlp.hidden"], "mlp.out": lambda s: gelu(s["mlp.out"])}),
    Mistake("bias after activation", "b1 is added after GELU, and is part of the layer before it.",
            {"mlp.gelu": lambda s: gelu(s["mlp.hidden"] - s["b1"]) + s["b1"]}),
]
_EARLY_RESIDUAL = Mistake(
    "extra residual", "The input is added to the result. That addition belongs to the block.",
    {"result": lambda s: s["result"] + s["x"]})
_BLOCK = [
    Mistake("no residual", "Attention's result replaces the tokens instead of being added to them.",
            {"attention.skip": lambda s: 0 * s["z"]}),
    Mistake("no residual", "The MLP's result replaces the tokens instead of being added to them.",
            {"mlp.skip": lambda s: 0 * s["z"]}),
    Mistake("no residual", "Each sublayer's result replaces the tokens instead of being added.",
            {"attention.skip": lambda s: 0 * s["z"], "mlp.skip": lambda s: 0 * s["z"]}),
    *(Mistake("normalized residual", "A sublayer's result is added to the normalized tokens. Only "
              "the copy that the sublayer reads should be normalized.",
              {f"{name}.skip": lambda s, name=name: s[f"{name}.norm"] for name in names})
      for names in (["attention"], ["mlp"], ["attention", "mlp"])),
    Mistake("stale residual", "The MLP's result is added to the block's input, so attention's "
            "result is missing from the sum.", {"mlp.skip": lambda s: s["z"]}),
    Mistake("parallel sublayers", "The MLP reads the block's input. It should read the tokens "
            "after attention.", {"mlp.norm": lambda s: _apply_norm(s, s["z"], "norm2")}),
    Mistake("post-norm", "LayerNorm comes after each addition, as in the 2017 Transformer. A ViT "
            "normalizes before each sublayer.", {
                "attention.norm": lambda s: s["z"],
                "attention.sum": lambda s: _apply_norm(s, s["attention.sum"], "norm1"),
                "mlp.norm": lambda s: s["attention.sum"],
                "mlp.sum": lambda s: _apply_norm(s, s["mlp.sum"], "norm2")}),
    Mistake("norms swapped", "Attention uses norm2's weights, and the MLP uses norm1's.", {
                "attention.norm": lambda s: _apply_norm(s, s["z"], "norm2"),
                "mlp.norm": lambda s: _apply_norm(s, s["attention.sum"], "norm1")}),
]
_VIT = [
    Mistake("no final norm", "The last LayerNorm, after the blocks, is missing.",
            {"final_norm": lambda s: s["mlp.sum"]}),
    *(Mistake("mean pooling", "The head reads a mean of tokens. It was trained on the CLS token.",
              {"readout": lambda s, start=start: s["final_norm"][start:].mean(0)})
      for start in (0, 1)),
    *(Mistake("wrong token", "The head reads a patch's token, not the CLS token.",
              {"readout": lambda s, index=index: s["final_norm"][index]})
      for index in (1, -1)),
    Mistake("probabilities", "The result has been through a softmax. Logits are the scores before "
            "it.", {"logits": lambda s: softmax(s["logits"])}),
    Mistake("blocks skipped", "The blocks' results never reach the head.",
            {"mlp.sum": lambda s: s["+positions"]}),
]
# fmt: on

MISTAKES = {
    "patchify": _PATCHIFY,
    "embed": _EMBED,
    "layer_norm": _LAYER_NORM,
    "softmax": [*_SOFTMAX, _EQUAL_WEIGHTS],
    "attention": _ATTENTION + _SOFTMAX,
    "multi_head_attention": [*_HEADS, *_ATTENTION, *_SOFTMAX, _EARLY_RESIDUAL],
    "gelu": _GELU,
    "mlp": [*_MLP, *_GELU, _EARLY_RESIDUAL],
    "block": _BLOCK,
    "vit": _VIT + _PATCHIFY + _EMBED,
}
