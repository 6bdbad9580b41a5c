"""Correct answers in another style: loops, einsum, other formulas and other parameter names."""

import numpy as np


def patchify(img, p):
    rows = []
    for top in range(0, img.shape[0], p):
        for left in range(0, img.shape[1], p):
            rows.append(img[top : top + p, left : left + p].flatten())
    return np.array(rows)


def embed(xs, matrix, offset, token, table):
    out = np.zeros(table.shape)
    out[0] = token[0]
    out[1:] = np.dot(xs, matrix) + offset
    return out + table


def layer_norm(t, gamma, beta, eps=1e-6):
    mu = np.mean(t, axis=-1)[..., None]
    variance = np.mean(t * t, axis=-1)[..., None] - mu * mu
    return gamma * (t - mu) * (variance + eps) ** -0.5 + beta


def softmax(s, axis=-1):
    shifted = s - np.max(s, axis=axis, keepdims=True)
    return np.exp(shifted - np.log(np.sum(np.exp(shifted), axis=axis, keepdims=True)))


def attention(queries, keys, values):
    scores = np.einsum("...id,...jd->...ij", queries, keys) / np.sqrt(values.shape[-1])
    return np.einsum("...ij,...jd->...id", softmax(scores, axis=-1), values)


def multi_head_attention(t, w, b, wo, bo, head_count):
    n, width = t.shape
    q, k, v = (t @ w + b).reshape(n, 3, head_count, width // head_count).transpose(1, 2, 0, 3)
    return attention(q, k, v).swapaxes(0, 1).reshape(n, width) @ wo + bo


def gelu(h):
    return 0.5 * h * (1 + np.tanh(0.797885 * (h + 0.044715 * h * h * h)))


def mlp(t, wa, ba, wb, bb):
    hidden = np.matmul(t, wa)
    hidden += ba
    return np.matmul(gelu(hidden), wb) + bb


def block(t, p, head_count, eps):
    t = t.copy()
    normed = layer_norm(t, p["norm1_gain"], p["norm1_bias"], eps=eps)
    t += multi_head_attention(normed, p["w_qkv"], p["b_qkv"], p["w_out"], p["b_out"], head_count)
    normed = layer_norm(t, p["norm2_gain"], p["norm2_bias"], eps=eps)
    t += mlp(normed, p["w1"], p["b1"], p["w2"], p["b2"])
    return t


def vit(img, p, patch_size, head_count, eps):
    t = embed(patchify(img, patch_size), p["w_patch"], p["b_patch"], p["cls"], p["positions"])
    for index in range(len(p["blocks"])):
        t = block(t, p["blocks"][index], head_count, eps)
    first = layer_norm(t[:1], p["final_gain"], p["final_bias"], eps)
    return (first @ p["w_head"] + p["b_head"])[0]
