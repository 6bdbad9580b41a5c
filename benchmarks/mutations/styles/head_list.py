"""A module for each head, as in many tutorials, with F.unfold and a fixed position table."""

import torch
import torch.nn.functional as F
from torch import nn

IMAGE_SIZE = (12, 12)
WIDTH, HEAD_WIDTH = 16, 8
ANGLES = torch.arange(10.0)[:, None] / 100 ** (torch.arange(8) / 8)


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(WIDTH, HEAD_WIDTH) for _ in range(3))

    def forward(self, x):
        q, k, v = self.query(x), self.key(x), self.value(x)
        scores = torch.bmm(q, k.transpose(1, 2)) / k.size(-1) ** 0.5
        return torch.bmm(F.softmax(scores, dim=2), v)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads, self.out = nn.ModuleList([Head(), Head()]), nn.Linear(WIDTH, WIDTH)
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 32), nn.ReLU(), nn.Linear(32, WIDTH))

    def forward(self, x):
        normalized = self.norm1(x)
        update = self.out(torch.cat([head(normalized) for head in self.heads], dim=-1))
        x = x + F.dropout(update, 0.1, self.training)
        return x + self.mlp(self.norm2(x))


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.cls_token = nn.Linear(48, WIDTH), nn.Parameter(torch.zeros(WIDTH))
        self.register_buffer("table", torch.cat([ANGLES.sin(), ANGLES.cos()], 1))
        self.blocks, self.head = nn.Sequential(Block(), Block()), nn.Linear(WIDTH, 5)

    def forward(self, images):
        patches = self.embed(F.unfold(images, 4, stride=4).mT)
        tokens = torch.cat([self.cls_token.repeat(len(images), 1, 1), patches], 1) + self.table
        encoded = self.blocks(tokens)
        return self.head(encoded[:, 0])
