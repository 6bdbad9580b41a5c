"""Post-norm blocks of nn.MultiheadAttention, with the sequence as the first axis."""

import torch
import torch.nn.functional as F
from torch import nn

IMAGE_SIZE = (16, 8)
WIDTH = 24


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, 2)
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.fc1, self.fc2 = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        update = self.attention(x, x, x)[0]
        attended = self.norm1(x + update)
        return self.norm2(attended + self.fc2(F.gelu(self.fc1(attended))))


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Conv2d(3, WIDTH, 4, 4)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.positions = nn.Embedding(9, WIDTH)
        self.blocks, self.head = nn.Sequential(Block(), Block()), nn.Linear(WIDTH, 5)

    def forward(self, images):
        x = self.embed(images).flatten(2).permute(2, 0, 1)
        x = torch.cat([self.cls_token.expand(-1, len(images), -1), x])
        x = x + self.positions(torch.arange(len(x))).unsqueeze(1)
        return self.head(self.blocks(x)[0])
