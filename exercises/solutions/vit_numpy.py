# %% [markdown]
# # Write a Vision Transformer in NumPy
#
# A Vision Transformer (ViT) cuts a photo into squares, treats each square as a word of a sentence,
# and lets the words exchange information until one of them knows what the photo shows. You will
# write the whole model as ten short functions. You train nothing: your code runs on the weights of
# a trained model, `vit-small`, and at the end it names a photo of your own.
#
# In each step, replace `raise NotImplementedError` with your code, run that cell, and run the check
# under it. A check tries several sizes and some awkward values, and says what is wrong and where.
# Three rules hold throughout:
#
# - Take every size from the arguments. The checks try other sizes than those in the table below.
# - Leave the arguments unchanged: `x += y` writes into the caller's array, but `x = x + y` doesn't.
# - Call your earlier functions in the later ones.
#
# You need Python 3.15 and ViT Explorer: in a clone of it, run `pip install . jupyterlab`. The first
# cell downloads `vit-small` (88 MB) once. Equation numbers are those of Dosovitskiy et al., "An
# Image is Worth 16x16 Words" (2020).
#
# | symbol | meaning | in `vit-small` |
# | --- | --- | --- |
# | H, W, C | the image's height, width and color channels | 224, 224, 3 |
# | P | the side of a patch, in pixels | 16 |
# | N | the number of patches, (H / P) · (W / P) | 196 |
# | n | the number of tokens, N + 1 | 197 |
# | D | the number of features in a token, its width | 384 |
# | d | the width of one attention head, D / heads | 64, with 6 heads |
# | M | the hidden width of the MLP | 1536 |
# | K | the number of classes | 1000 |

# %%
from importlib.resources import files

import numpy as np
from scipy.special import erf

import vitcore
from vitcore.exercises import export_parameters, show_predictions

model = vitcore.load("vit-small")

# %% [markdown]
# ## Step 1. Cut the image into patches
#
# A transformer reads a sequence of vectors, so the image has to become one. Cut it into squares of
# P × P pixels, called **patches**, and unroll each patch into one row of numbers (section 3.1):
#
# $$\mathbf{x} \in \mathbb{R}^{H \times W \times C} \quad\to\quad
# \mathbf{x}_p \in \mathbb{R}^{N \times (P^2 \cdot C)}$$
#
# The order matters, because the weights were trained with one. Patches come in reading order: left
# to right, then top to bottom. So do the pixels inside a patch, and each pixel's C channels stay
# side by side. With one channel and P = 2:
#
# ```
#  0  1 |  2  3           0  1  4  5
#  4  5 |  6  7           2  3  6  7
# ------+------    ->     8  9 12 13
#  8  9 | 10 11          10 11 14 15
# 12 13 | 14 15
# ```
#
# Two loops over slices will do. So will `reshape` and `transpose`, if you remember that `reshape`
# regroups values and never reorders them.


# %%
def patchify(image, patch_size):
    """image (H, W, C), patch_size P, which divides H and W -> (N, P·P·C)"""
    # BEGIN SOLUTION
    height, width, channel_count = image.shape
    row_count, column_count = height // patch_size, width // patch_size
    cut = image.reshape(row_count, patch_size, column_count, patch_size, channel_count)
    return cut.transpose(0, 2, 1, 3, 4).reshape(row_count * column_count, -1)
    # END SOLUTION


# %%
vitcore.check_exercise("patchify", patchify)

# %% [markdown]
# ## Step 2. Turn the patches into tokens
#
# A **token** is a vector of D features. The model keeps one for each patch, and refines it from
# here to the end. Making the first tokens takes three moves (equation 1):
#
# $$\mathbf{z}_0 = [\,\mathbf{x}_\text{class};\ \mathbf{x}_p^1\mathbf{E};\ \cdots;\
# \mathbf{x}_p^N\mathbf{E}\,] + \mathbf{E}_{pos}$$
#
# 1. Pass each patch through a **linear layer**: multiply it by a learned matrix, $\mathbf{E}$ or
#    `w_patch`, and add a learned vector, the **bias**. The paper's equations omit the biases. Every
#    linear layer in this notebook has the form `x @ w + b`.
# 2. Put one more learned token in front, as row 0. This is $\mathbf{x}_\text{class}$, the **CLS
#    token**. It holds no pixels. It will gather what the others find, and give the answer.
# 3. Add to each token, CLS included, its own row of $\mathbf{E}_{pos}$, the **position
#    embeddings**. Nothing else tells the model where a patch was.


# %%
def embed(patches, w_patch, b_patch, cls, positions):
    """patches (N, P·P·C), w_patch (P·P·C, D), b_patch (D,), cls (1, D), positions (N + 1, D)
    -> (N + 1, D)
    """
    # BEGIN SOLUTION
    tokens = patches @ w_patch + b_patch
    return np.concatenate([cls, tokens], axis=0) + positions
    # END SOLUTION


# %%
vitcore.check_exercise("embed", embed)

# %% [markdown]
# ## Step 3. LayerNorm
#
# As tokens pass through the model, some grow far larger than others. **LayerNorm** (LN in equations
# 2 to 4) brings each to a standard size before a layer reads it. It treats each token on its own:
# it shifts and scales the token's D features to mean 0 and variance 1, then applies a learned
# `gain` and `bias` to each feature.
#
# $$\mathrm{LN}(x) = \frac{x - \mu}{\sqrt{\sigma^2 + \epsilon}} \cdot \text{gain} + \text{bias}
# \qquad \mu = \frac{1}{D}\sum_i x_i \qquad \sigma^2 = \frac{1}{D}\sum_i (x_i - \mu)^2$$
#
# $\epsilon$, or `eps`, is a small number that prevents a division by zero. With `keepdims=True`,
# NumPy's `mean`, `sum` and `max` leave an axis of length 1, so their result lines up with `x`.
# The features are the last axis, `axis=-1`: `x` may also be a single token, (D,), as in step 10.


# %%
def layer_norm(x, gain, bias, eps):
    """x (n, D) or (D,), gain (D,), bias (D,), eps a float -> the shape of x"""
    # BEGIN SOLUTION
    mean = x.mean(axis=-1, keepdims=True)
    variance = ((x - mean) ** 2).mean(axis=-1, keepdims=True)
    return (x - mean) / np.sqrt(variance + eps) * gain + bias
    # END SOLUTION


# %%
vitcore.check_exercise("layer_norm", layer_norm)

# %% [markdown]
# ## Step 4. Softmax
#
# **Softmax** turns a row of scores into weights that are positive and sum to 1. The highest score
# gets the largest weight. Attention needs it in the next step.
#
# $$\mathrm{softmax}(x)_i = \frac{e^{x_i}}{\sum_j e^{x_j}}$$
#
# Written just like that, it breaks: in float32, $e^{89}$ is already infinity, and $e^{-104}$ is 0.
# But adding the same number to every score in a row does not change the weights, since it cancels
# in the fraction. Use that to make each row's largest score a harmless one.


# %%
def softmax(x):
    """x (..., m), with any number of axes -> the same shape, summing to 1 along the last axis"""
    # BEGIN SOLUTION
    exponentials = np.exp(x - x.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)
    # END SOLUTION


# %%
vitcore.check_exercise("softmax", softmax)

# %% [markdown]
# ## Step 5. Attention
#
# **Attention** is the only operation in which tokens learn of each other. Each token brings three
# vectors: a **query** for what it looks for, a **key** for what it can be found by, and a **value**
# for what it hands over. Here they are given, as the rows of `q`, `k` and `v`.
#
# The score of token i for token j is the dot product of i's query and j's key, so the scores form
# an (n, n) matrix. Softmax turns each row into weights, and token i's result is the mean of all the
# values under its weights (equations 6 and 7, where d is called $D_h$):
#
# $$A = \mathrm{softmax}\!\left(\frac{\mathbf{q}\mathbf{k}^\top}{\sqrt{d}}\right) \qquad
# \mathrm{SA} = A\,\mathbf{v}$$
#
# A dot product of d terms tends to grow as $\sqrt{d}$. The division undoes that, or softmax would
# give nearly all the weight to one token.


# %%
def attention(q, k, v):
    """q (n, d), k (n, d), v (n, d) -> (n, d)"""
    # BEGIN SOLUTION
    scores = q @ k.T / q.shape[-1] ** 0.5
    return softmax(scores) @ v
    # END SOLUTION


# %%
vitcore.check_exercise("attention", attention)

# %% [markdown]
# ## Step 6. Several heads
#
# One set of weights lets a token look for one thing. So the model runs attention several times
# side by side, each on its own d = D / `head_count` features. Each run is a **head** (equations 5
# and 8):
#
# $$[\mathbf{q}, \mathbf{k}, \mathbf{v}] = \mathbf{z}\,\mathbf{U}_{qkv} \qquad
# \mathrm{MSA}(\mathbf{z}) = [\mathrm{SA}_1; \mathrm{SA}_2; \cdots]\,\mathbf{U}_{msa}$$
#
# 1. One linear layer, `w_qkv` and `b_qkv`, gives 3·D columns. The first D are the queries, the next
#    D the keys, and the last D the values.
# 2. Within each of those three, head 0 takes the first d columns, head 1 the next d, and so on.
#    Every head sees all n tokens. Run your `attention` once for each head.
# 3. Lay the heads' results side by side, in order, which gives D columns again. Pass them through a
#    second linear layer, `w_out` and `b_out`: the **output projection**, $\mathbf{U}_{msa}$.


# %%
def multi_head_attention(x, w_qkv, b_qkv, w_out, b_out, head_count):
    """x (n, D), w_qkv (D, 3·D), b_qkv (3·D,), w_out (D, D), b_out (D,), head_count divides D
    -> (n, D)
    """
    # BEGIN SOLUTION
    q, k, v = np.split(x @ w_qkv + b_qkv, 3, axis=-1)
    head_width = x.shape[-1] // head_count
    heads = []
    for head_index in range(head_count):
        columns = slice(head_index * head_width, (head_index + 1) * head_width)
        heads.append(attention(q[:, columns], k[:, columns], v[:, columns]))
    return np.concatenate(heads, axis=-1) @ w_out + b_out
    # END SOLUTION


# %%
vitcore.check_exercise("multi_head_attention", multi_head_attention)

# %% [markdown]
# ## Step 7. GELU
#
# Two linear layers in a row are no better than one, unless a nonlinear function, an **activation**,
# stands between them. A ViT uses **GELU** (section 3.1). It lets a large positive number through,
# turns a large negative one into 0, and bends smoothly in between:
#
# $$\mathrm{GELU}(x) = x\,\Phi(x) \qquad
# \Phi(x) = \frac{1}{2}\left(1 + \mathrm{erf}\frac{x}{\sqrt{2}}\right)$$
#
# $\Phi(x)$ is the probability that a standard normal variable is below x. The first cell imported
# `erf`, which works on each element of an array.


# %%
def gelu(x):
    """x, of any shape -> the same shape"""
    # BEGIN SOLUTION
    return x * (1 + erf(x / 2**0.5)) / 2
    # END SOLUTION


# %%
vitcore.check_exercise("gelu", gelu)

# %% [markdown]
# ## Step 8. The MLP
#
# After attention has gathered information, the **MLP** (multilayer perceptron) works on it, in each
# token separately. One linear layer widens the token from D features to M, GELU follows, and a
# second linear layer narrows it back. This is the MLP of equation 3:
#
# $$\mathrm{MLP}(x) = \mathrm{GELU}(x\,\mathbf{W}_1 + \mathbf{b}_1)\,\mathbf{W}_2 + \mathbf{b}_2$$


# %%
def mlp(x, w1, b1, w2, b2):
    """x (n, D), w1 (D, M), b1 (M,), w2 (M, D), b2 (D,) -> (n, D)"""
    # BEGIN SOLUTION
    return gelu(x @ w1 + b1) @ w2 + b2
    # END SOLUTION


# %%
vitcore.check_exercise("mlp", mlp)

# %% [markdown]
# ## Step 9. A block
#
# A **block** is attention, then the MLP. Neither replaces the tokens. Each reads a normalized copy,
# and its result is added to the tokens as they were before LayerNorm. That addition is a **residual
# connection**: a block only has to learn a correction, which is what lets a deep stack train
# (equations 2 and 3).
#
# $$\mathbf{z}' = \mathrm{MSA}(\mathrm{LN}_1(\mathbf{z})) + \mathbf{z} \qquad
# \mathbf{z}_\text{next} = \mathrm{MLP}(\mathrm{LN}_2(\mathbf{z}')) + \mathbf{z}'$$
#
# The block's twelve arrays come in a dict, as in `params["w_qkv"]`:
#
# | for | keys |
# | --- | --- |
# | the first LayerNorm | `norm1_gain`, `norm1_bias` |
# | attention | `w_qkv`, `b_qkv`, `w_out`, `b_out` |
# | the second LayerNorm | `norm2_gain`, `norm2_bias` |
# | the MLP | `w1`, `b1`, `w2`, `b2` |


# %%
def block(z, params, head_count, eps):
    """z (n, D), params a dict of arrays, head_count an int, eps a float -> (n, D)"""
    # BEGIN SOLUTION
    x = layer_norm(z, params["norm1_gain"], params["norm1_bias"], eps)
    z = z + multi_head_attention(
        x, params["w_qkv"], params["b_qkv"], params["w_out"], params["b_out"], head_count
    )
    x = layer_norm(z, params["norm2_gain"], params["norm2_bias"], eps)
    return z + mlp(x, params["w1"], params["b1"], params["w2"], params["b2"])
    # END SOLUTION


# %%
vitcore.check_exercise("block", block)

# %% [markdown]
# ## Step 10. The whole model
#
# Cut the image into patches, embed them, and pass the tokens through every block in turn. Apply one
# last LayerNorm, and keep only the CLS token. A final linear layer, the **classification head**,
# turns it into K scores, one for each class. They are called **logits**, and the highest is the
# model's answer (equation 4, where L is the number of blocks):
#
# $$\mathbf{y} = \mathrm{LN}(\mathbf{z}_L^0) \qquad
# \text{logits} = \mathbf{y}\,\mathbf{W}_\text{head} + \mathbf{b}_\text{head}$$
#
# | for | keys of `params` |
# | --- | --- |
# | the embedding | `w_patch`, `b_patch`, `cls`, `positions` |
# | the blocks | `blocks`: a list with one dict for each block, as in step 9 |
# | the last LayerNorm | `final_gain`, `final_bias` |
# | the classification head | `w_head` (D, K), `b_head` (K,) |


# %%
def vit(image, params, patch_size, head_count, eps):
    """image (H, W, C), params a dict, patch_size and head_count ints, eps a float -> logits (K,)"""
    # BEGIN SOLUTION
    patches = patchify(image, patch_size)
    z = embed(patches, params["w_patch"], params["b_patch"], params["cls"], params["positions"])
    for block_params in params["blocks"]:
        z = block(z, block_params, head_count, eps)
    z = layer_norm(z, params["final_gain"], params["final_bias"], eps)
    return z[0] @ params["w_head"] + params["b_head"]
    # END SOLUTION


# %%
vitcore.check_exercise("vit", vit)

# %% [markdown]
# ## Name your own photo
#
# Set `photo` to the path of a photo of yours. `model.prepare` only resizes it, crops it and scales
# its values to the range −1 to 1. From there to the logits, all the code is yours. The model knows
# the 1,000 classes of ImageNet, which has many animals and objects, and almost no people.

# %%
photo = files("vitui") / "samples/coffee.webp"  # or "path/to/your_photo.jpg"

pixels = model.prepare(photo)
trained_params = export_parameters(model)
sizes = 16, 6, 1e-6  # vit-small's patch_size, head_count and eps
show_predictions(model, {"Your ViT says": (pixels, vit(pixels, trained_params, *sizes))})

# %% [markdown]
# ## Shuffle it, with positions on and off
#
# The next cell shuffles the photo's patches. It also turns the position embeddings off, by setting
# them to zero. Before you run it, look over your ten functions and predict: which two of the four
# answers must be the same?

# %%
shuffled = vitcore.shuffle(pixels, 16, np.random.default_rng(0).permutation(196))
no_positions = trained_params | {"positions": np.zeros_like(trained_params["positions"])}
results = {
    "Positions on": (pixels, vit(pixels, trained_params, *sizes)),
    "Positions on, shuffled": (shuffled, vit(shuffled, trained_params, *sizes)),
    "Positions off": (pixels, vit(pixels, no_positions, *sizes)),
    "Positions off, shuffled": (shuffled, vit(shuffled, no_positions, *sizes)),
}
for title in ["Positions on", "Positions off"]:
    change = np.abs(results[title][1] - results[f"{title}, shuffled"][1]).max()
    print(f"{title}: shuffling changes a logit by at most {change:.5f}")
show_predictions(model, results)

# %% [markdown]
# With positions off, shuffling changes nothing but rounding. LayerNorm and the MLP treat each token
# alone, and attention takes a weighted mean, in which order plays no part. So to everything that
# you wrote after step 2, the patches are an unordered set. All that a ViT knows of the layout of a
# photo comes from one addition.
#
# Next, `vit_pytorch.ipynb` has you write the same model in PyTorch and train it.
