"""One block of plain matmuls, with heads folded into the batch and a logsumexp softmax."""

import torch
from torch import nn

IMAGE_SIZE = (8, 20)
WIDTH, HEAD_COUNT, HEAD_WIDTH, TOKEN_COUNT = 18, 3, 6, 11


def standardize(x):
    centered = x - x.mean(dim=-1, keepdim=True)
    return centered / torch.sqrt((centered**2).mean(dim=-1, keepdim=True) + 1e-6)


def fold_heads(x):
    return x.view(-1, TOKEN_COUNT, HEAD_COUNT, HEAD_WIDTH).transpose(1, 2).flatten(0, 1)


class Dense(nn.Module):
    def __init__(self, input_count, output_count):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(input_count, output_count) / input_count**0.5)
        self.bias = nn.Parameter(torch.zeros(output_count))

    def forward(self, x):
        return x @ self.weight + self.bias


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = Dense(48, WIDTH), Dense(WIDTH, 5)
        self.summary = nn.Parameter(torch.zeros(WIDTH))
        self.positions = nn.Parameter(torch.zeros(TOKEN_COUNT, WIDTH))
        self.qkv, self.out = Dense(WIDTH, 3 * WIDTH), Dense(WIDTH, WIDTH)
        self.up, self.down = Dense(WIDTH, 30), Dense(30, WIDTH)

    def attend(self, x):
        q, k, v = map(fold_heads, self.qkv(x).split(WIDTH, dim=2))
        logits = q @ k.mT * HEAD_WIDTH**-0.5
        weights = torch.exp(logits - torch.logsumexp(logits, dim=2, keepdim=True))
        mixed = (weights @ v).unflatten(0, (-1, HEAD_COUNT))
        return self.out(mixed.transpose(1, 2).flatten(2))

    def apply_mlp(self, x):
        hidden = self.up(x)
        return self.down(hidden * torch.sigmoid(1.702 * hidden))

    def forward(self, images):
        patches = images.reshape(-1, 3, 2, 4, 5, 4).permute(0, 2, 4, 3, 5, 1).reshape(-1, 10, 48)
        x = torch.cat([self.embed(patches), self.summary.expand(len(images), 1, WIDTH)], 1)
        x += self.positions
        x = x + self.attend(standardize(x))
        x = x + self.apply_mlp(standardize(x))
        return self.head(standardize(x[:, -1]))
