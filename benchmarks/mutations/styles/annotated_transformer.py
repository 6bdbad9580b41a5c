"""As in The Annotated Transformer: sublayer wrappers, a list of projections, and log-softmax."""

import math

import torch
from torch import nn

IMAGE_SIZE = (12, 12)
WIDTH, HEAD_COUNT, HEAD_WIDTH = 16, 4, 4


def compute_attention(query, key, value):
    scores = torch.matmul(query, key.transpose(-2, -1)) / math.sqrt(query.size(-1))
    return torch.matmul(scores.softmax(dim=-1), value)


class LayerNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.bias = nn.Parameter(torch.ones(WIDTH)), nn.Parameter(torch.zeros(WIDTH))

    def forward(self, x):
        mean, std = x.mean(-1, keepdim=True), x.std(-1, keepdim=True)
        return self.gain * (x - mean) / (std + 1e-6) + self.bias


class MultiHeadAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.linears = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x):
        query, key, value = (
            linear(x).view(x.size(0), -1, HEAD_COUNT, HEAD_WIDTH).transpose(1, 2)
            for linear in self.linears[:3]
        )
        heads = compute_attention(query, key, value)
        return self.linears[-1](heads.transpose(1, 2).contiguous().view(x.size(0), -1, WIDTH))


class SublayerConnection(nn.Module):
    def __init__(self, sublayer):
        super().__init__()
        self.norm, self.sublayer, self.dropout = LayerNorm(), sublayer, nn.Dropout(0.1)

    def forward(self, x):
        return x + self.dropout(self.sublayer(self.norm(x)))


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.unfold, self.embed = nn.Unfold(4, stride=4), nn.Linear(48, WIDTH)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.positions = nn.Parameter(torch.zeros(1, 50, WIDTH))
        self.layers = nn.Sequential()
        for _ in range(2):
            mlp = nn.Sequential(nn.Linear(WIDTH, 32), nn.ReLU(True), nn.Linear(32, WIDTH))
            self.layers.append(nn.Sequential(*map(SublayerConnection, [MultiHeadAttention(), mlp])))
        self.norm, self.generator = LayerNorm(), nn.Linear(WIDTH, 5)

    def forward(self, images):
        x = self.embed(self.unfold(images).transpose(1, 2))
        x = torch.cat([self.cls_token.repeat(x.size(0), 1, 1), x], dim=1)
        x = self.layers(x + self.positions[:, : x.size(1)])
        return torch.log_softmax(self.generator(self.norm(x)[:, 0]), dim=-1)
