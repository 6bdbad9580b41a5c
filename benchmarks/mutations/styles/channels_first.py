"""Tokens as (B, D, n), with 1×1 convolutions for linear layers, as in diffusion U-Nets."""

import torch
import torch.nn.functional as F
from torch import nn

IMAGE_SIZE = (12, 20)
WIDTH, HEAD_COUNT = 24, 2


class ChannelNorm(nn.LayerNorm):
    def forward(self, x):
        return F.layer_norm(x.transpose(1, 2), (WIDTH,), self.weight, self.bias).transpose(1, 2)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = ChannelNorm(WIDTH), ChannelNorm(WIDTH)
        self.qkv, self.proj = nn.Conv1d(WIDTH, 3 * WIDTH, 1), nn.Conv1d(WIDTH, WIDTH, 1)
        self.mlp = nn.Sequential(nn.Conv1d(WIDTH, 40, 1), nn.SiLU(), nn.Conv1d(40, WIDTH, 1))

    def forward(self, x):
        qkv = self.qkv(self.norm1(x))
        q, k, v = qkv.reshape(len(x) * HEAD_COUNT, -1, x.shape[2]).chunk(3, dim=1)
        scale = q.shape[1] ** -0.25
        weights = torch.softmax(torch.einsum("bct,bcs->bts", q * scale, k * scale), dim=-1)
        x = x + self.proj(torch.einsum("bts,bcs->bct", weights, v).reshape(x.shape))
        return x + self.mlp(self.norm2(x))


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.blocks = nn.Conv2d(3, WIDTH, 4, 4), nn.Sequential(Block(), Block())
        self.positions = nn.Parameter(torch.zeros(1, WIDTH, 15))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 5)

    def forward(self, images):
        x = self.blocks(self.stem(images).flatten(2) + self.positions)
        return self.head(self.norm(x.mean(dim=2)))
