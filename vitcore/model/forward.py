"""The Vision Transformer (Dosovitskiy et al., 2020), one function for each equation.

    1.  z = [cls; patches·E] + positions
    2.  z = z + attention(LN(z))    } once in
    3.  z = z + mlp(LN(z))          } every block
    4.  y = LN(z)[0]

On a first reading, take `tap("name", x)` as plain `x`. It names a step, so that a caller can
record or replace it, and `prefix_tap` prefixes the names (see `taps.py`). `w` is always the
learned weights of the current layer (see `weights.py`).

Shapes are for one image, and any batch axes come first. The image is H×W with C channels, and a
patch is P×P. There are n tokens, which is the paper's N patches and CLS. D is a token's width, and
d = D / heads. Equations 5 to 8 are in the paper's Appendix A.

Later models differ in ways that other files implement. For the paper's model, `get_blocks` is
`w.blocks`, `rotate(x, None)` and `layer_norm(x, None)` are `x`, and there are no registers.
"""

from collections.abc import Sequence

from vitcore.arrays import Array
from vitcore.model.activations import activate
from vitcore.model.answer import Answer
from vitcore.model.kernels import softmax
from vitcore.model.layers import layer_norm, linear, merge_heads, prepend_tokens, split_heads
from vitcore.model.patches import get_grid_size, patchify
from vitcore.model.position_table import get_position_table
from vitcore.model.readout import apply_head, pool
from vitcore.model.rotary import get_blocks, rotate
from vitcore.model.sharding import shardable
from vitcore.model.taps import Tap, identity_tap, prefix_tap
from vitcore.model.weights import Attention, Block, Mlp, Weights

# fmt: off


def forward(pixels: Array, w: Weights, tap: Tap = identity_tap) -> Answer:
    """Return the embedding, (D,), and the logits, (classes,), of preprocessed `pixels`."""
    z = embed(tap("image", pixels), w, tap)                          # (H, W, C) -> (n, D)
    z = encode(z, get_blocks(w, pixels.shape, tap), tap)             # (n, D)
    return read_out(z, w, tap)                                       # (n, D) -> (classes,)


def embed(pixels: Array, w: Weights, tap: Tap = identity_tap) -> Array:
    """Embed `pixels`, (H, W, C), as a sequence of tokens, (n, D). Eq. 1."""
    rows, cols = get_grid_size(pixels.shape, w.patch_size)
    patches = patchify(pixels, w.patch_size, tap)                    # (rows·cols, P·P·C)
    z = tap("tokens", linear(patches, w.patch_embed))                # (rows·cols, D)
    z = tap("+CLS", prepend_tokens(w.cls, w.registers, to=z))        # (n, D)
    z = z + tap("positions", get_position_table(w, rows, cols))      # (n, D), the only order signal
    return tap("+positions", layer_norm(z, w.first_norm))            # (n, D), no norm in the paper


@shardable  # lets a caller divide the tokens among threads
def encode(z: Array, blocks: Sequence[Block], tap: Tap = identity_tap, start: int = 1) -> Array:
    """Apply `blocks` to `z`, (n, D), in order. Their steps are numbered from `start`."""
    for layer, w in enumerate(blocks, start):
        z = block(z, w, prefix_tap(layer, tap))                      # (n, D), shape unchanged
    return z


def block(z: Array, w: Block, tap: Tap) -> Array:
    """Mix the tokens `z`, (n, D), by attention (Eq. 2), then transform each one (Eq. 3)."""
    z = attention(layer_norm(z, w.norm1), w.attention, tap) + tap("attention.skip", z)  # Eq. 2
    z = tap("attention.sum", z)
    z = mlp(layer_norm(z, w.norm2), w.mlp, tap) + tap("mlp.skip", z)                    # Eq. 3
    return tap("mlp.sum", z)


def attention(x: Array, w: Attention, tap: Tap) -> Array:
    """Return a weighted mean of all tokens for each token: the only mixing step. Eq. 5 to 8."""
    tap = prefix_tap("attention", tap)
    x = tap("norm", x)                                               # (n, D), from the block's LN
    q = split_heads(linear(x, w.query), w.head_count)                # (heads, n, d)
    k = split_heads(linear(x, w.key), w.head_count)                  # (heads, n, d)
    q = tap("query", rotate(q, w.rotary))                            # no rotation in the paper
    k = tap("key", rotate(k, w.rotary))
    v = tap("value", split_heads(linear(x, w.value), w.head_count))  # (heads, n, d)
    weights = attention_weights(q, k, tap)                           # (heads, n, n)
    mixed = tap("mixed", merge_heads(weights @ v))                   # (n, D)
    return tap("out", linear(mixed, w.out))                          # (n, D)


def attention_weights(q: Array, k: Array, tap: Tap = identity_tap) -> Array:
    """Return softmax(q·kᵀ / √d), the weight of each key for each query. Eq. 6."""
    d = q.shape[-1]
    scores = tap("scores", (q / d**0.5) @ k.swapaxes(-2, -1))        # (heads, n, n)
    return tap("weights", softmax(scores))                           # (heads, n, n), rows sum to 1


def mlp(x: Array, w: Mlp, tap: Tap) -> Array:
    """Apply the same two-layer network to each token of `x`, (n, D), independently."""
    tap = prefix_tap("mlp", tap)
    x = tap("norm", x)                                               # (n, D), from the block's LN
    h = tap("hidden", linear(x, w.hidden))                           # (n, 4·D)
    h = tap("gelu", activate(h, x, w))                               # (n, 4·D), GELU of h
    return tap("out", linear(h, w.out))                              # (n, D)


def read_out(z: Array, w: Weights, tap: Tap = identity_tap) -> Answer:
    """Normalize `z`, (n, D), then classify its CLS token, z[0]. Eq. 4."""
    z = tap("final_norm", layer_norm(z, w.final_norm))               # (n, D)
    return classify(z, w, tap)


def classify(z: Array, w: Weights, tap: Tap = identity_tap) -> Answer:
    """Pool `z`, (n, D), and apply the head. DINOv2 has no head."""
    y = tap("readout", pool(z, w))                                   # (D,), the CLS token, z[0]
    logits = tap("logits", apply_head(y, w)) if w.head else None     # (classes,), one linear layer
    return Answer(y, logits, w.output)
