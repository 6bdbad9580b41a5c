"""As in transformers' DINOv2: three projections, LayerScale, drop path and register tokens."""

import math

import torch
from torch import nn

IMAGE_SIZE = (12, 12)
WIDTH, HEAD_COUNT, HEAD_WIDTH = 20, 2, 10


def drop_path(hidden, probability, is_training):
    if not is_training:
        return hidden
    return hidden * (torch.rand(len(hidden), 1, 1) > probability) / (1 - probability)


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.dense = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.dropout = nn.Dropout(0.1)

    def split_heads(self, hidden):
        return hidden.view(*hidden.shape[:-1], HEAD_COUNT, HEAD_WIDTH).permute(0, 2, 1, 3)

    def forward(self, hidden):
        keys = self.split_heads(self.key(hidden))
        values = self.split_heads(self.value(hidden))
        scores = torch.matmul(self.split_heads(self.query(hidden)), keys.transpose(-1, -2))
        scores = scores / math.sqrt(HEAD_WIDTH)
        context = torch.matmul(self.dropout(nn.functional.softmax(scores, dim=-1)), values)
        return self.dense(context.permute(0, 2, 1, 3).contiguous().view(hidden.shape))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attention = SelfAttention()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 36), nn.GELU("tanh"), nn.Linear(36, WIDTH))
        self.gamma1, self.gamma2 = (nn.Parameter(torch.full((WIDTH,), 1e-5)) for _ in range(2))

    def forward(self, hidden):
        update = self.gamma1 * self.attention(self.norm1(hidden))
        hidden = drop_path(update, 0.1, self.training) + hidden
        update = self.gamma2 * self.mlp(self.norm2(hidden))
        return drop_path(update, 0.1, self.training) + hidden


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.projection = nn.Conv2d(3, WIDTH, 4, 4)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.registers = nn.Parameter(torch.zeros(1, 2, WIDTH))
        self.position_embeddings = nn.Parameter(torch.zeros(1, 10, WIDTH))
        self.layers = nn.ModuleList([Layer(), Layer()])
        self.norm, self.classifier = nn.LayerNorm(WIDTH), nn.Linear(2 * WIDTH, 5)

    def forward(self, pixels):
        hidden = self.projection(pixels).flatten(2).transpose(1, 2)
        hidden = torch.cat((self.cls_token.expand(len(pixels), -1, -1), hidden), dim=1)
        hidden = hidden + self.position_embeddings
        registers = self.registers.expand(len(pixels), -1, -1)
        hidden = torch.cat((hidden[:, :1], registers, hidden[:, 1:]), dim=1)
        for layer in self.layers:
            hidden = layer(hidden)
        hidden = self.norm(hidden)
        return self.classifier(torch.cat([hidden[:, 0], hidden[:, 3:].mean(dim=1)], dim=1))
