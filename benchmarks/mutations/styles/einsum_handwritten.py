"""Einsum, with softmax, LayerNorm and GELU written by hand, and mean pooling."""

import math

import torch
from torch import nn

IMAGE_SIZE = (12, 16)
WIDTH, HEAD_COUNT, HEAD_WIDTH = 24, 3, 8


def apply_softmax(scores):
    exponentials = (scores - scores.amax(-1, keepdim=True)).exp()
    return exponentials / exponentials.sum(-1, keepdim=True)


def apply_gelu(x):
    return x * 0.5 * (1 + torch.erf(x / math.sqrt(2)))


class LayerNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(WIDTH)), nn.Parameter(torch.zeros(WIDTH))

    def forward(self, x):
        mean = x.mean(-1, keepdim=True)
        variance = x.var(-1, keepdim=True, unbiased=False)
        return (x - mean) / (variance + 1e-5).sqrt() * self.weight + self.bias


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = LayerNorm(), LayerNorm()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 40), nn.Linear(40, WIDTH)

    def attend(self, x):
        q = self.query(x).unflatten(2, (HEAD_COUNT, HEAD_WIDTH))
        k = self.key(x).unflatten(2, (HEAD_COUNT, HEAD_WIDTH))
        v = self.value(x).unflatten(2, (HEAD_COUNT, HEAD_WIDTH))
        weights = apply_softmax(torch.einsum("bihd,bjhd->bhij", q, k) / math.sqrt(HEAD_WIDTH))
        return self.out(torch.einsum("bhij,bjhd->bihd", weights, v).flatten(2))

    def forward(self, x):
        attended = x + self.attend(self.norm1(x))
        return attended + self.down(apply_gelu(self.up(self.norm2(attended))))


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(48, WIDTH)
        self.positions = nn.Parameter(torch.zeros(12, WIDTH))
        self.blocks = nn.ModuleList([Block(), Block()])
        self.norm, self.head = LayerNorm(), nn.Linear(WIDTH, 5)

    def forward(self, images):
        patches = images.unfold(2, 4, 4).unfold(3, 4, 4).permute(0, 2, 3, 1, 4, 5)
        x = self.embed(patches.reshape(len(images), 12, 48)) + self.positions
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x.mean(1)))
