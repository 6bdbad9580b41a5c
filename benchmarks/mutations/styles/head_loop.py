"""A Python loop over the heads, with tensors filled in place and post-norm blocks."""

import torch
import torch.nn.functional as F
from torch import nn

IMAGE_SIZE = (16, 12)
WIDTH, HEAD_WIDTH = 18, 6


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.w_q, self.w_k, self.w_v, self.w_o = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.expand, self.contract = nn.Linear(WIDTH, 28), nn.Linear(28, WIDTH)

    def attend(self, tokens):
        q, k, v = self.w_q(tokens), self.w_k(tokens), self.w_v(tokens)
        merged = torch.zeros_like(tokens)
        for start in range(0, WIDTH, HEAD_WIDTH):
            features = slice(start, start + HEAD_WIDTH)
            exponentials = torch.exp(q[..., features] @ k[..., features].mT / HEAD_WIDTH**0.5)
            weights = exponentials / exponentials.sum(dim=2).unsqueeze(2)
            merged[..., features] = weights @ v[..., features]
        return self.w_o(merged)

    def forward(self, tokens):
        tokens = self.norm1(tokens + self.attend(tokens))
        return self.norm2(tokens + self.contract(F.gelu(self.expand(tokens))))


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(48, WIDTH), nn.Linear(WIDTH, 5)
        self.cls_token = nn.Parameter(torch.zeros(WIDTH))
        self.positions = nn.Parameter(torch.zeros(12, WIDTH))
        self.blocks = nn.Sequential(Block(), Block())

    def forward(self, images):
        patches = [patch.flatten(1) for row in images.split(4, 2) for patch in row.split(4, 3)]
        tokens = images.new_zeros(len(images), 13, WIDTH)
        tokens[:, 0] = self.cls_token
        tokens[:, 1:] = self.embed(torch.stack(patches, dim=1)) + self.positions
        return self.head(self.blocks(tokens)[:, 0])
