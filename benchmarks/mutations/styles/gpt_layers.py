"""As in GPT-2: addmm layers, functional norms and tanh GELU, with a computed sin-cos table."""

import math

import torch
import torch.nn.functional as F
from torch import nn

IMAGE_SIZE = (12, 20)
WIDTH, HEAD_COUNT, HEAD_WIDTH, TOKEN_COUNT = 24, 2, 12, 15


def make_table():
    frequencies = torch.exp(torch.arange(0, WIDTH, 2) * (-math.log(10000.0) / WIDTH))
    angles = torch.outer(torch.arange(TOKEN_COUNT), frequencies)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


class Conv1D(nn.Module):
    def __init__(self, input_count, output_count):
        super().__init__()
        self.weight = nn.Parameter(0.02 * torch.randn(input_count, output_count))
        self.bias = nn.Parameter(torch.zeros(output_count))

    def forward(self, x):
        return torch.addmm(self.bias, x.flatten(0, -2), self.weight).unflatten(0, x.shape[:-1])


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.g, self.b = nn.Parameter(torch.ones(WIDTH)), nn.Parameter(torch.zeros(WIDTH))

    def forward(self, x):
        return F.layer_norm(x, (WIDTH,)) * self.g + self.b


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln_1, self.ln_2 = Norm(), Norm()
        self.c_attn, self.c_proj = Conv1D(WIDTH, 3 * WIDTH), Conv1D(WIDTH, WIDTH)
        self.c_fc, self.c_out = Conv1D(WIDTH, 40), Conv1D(40, WIDTH)
        self.dropout = nn.Dropout(0.1)

    def attend(self, x):
        qkv = self.c_attn(x).view(len(x), TOKEN_COUNT, 3 * HEAD_COUNT, HEAD_WIDTH)
        q, k, v = qkv.transpose(1, 2).chunk(3, dim=1)
        weights = F.softmax(q @ k.transpose(2, 3) * (1.0 / math.sqrt(HEAD_WIDTH)), dim=3)
        return self.c_proj((self.dropout(weights) @ v).transpose(1, 2).reshape_as(x))

    def forward(self, x):
        x = x + self.dropout(self.attend(self.ln_1(x)))
        return x + self.c_out(F.gelu(self.c_fc(self.ln_2(x)), approximate="tanh"))


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, WIDTH, 4, 4)
        self.register_buffer("table", make_table())
        self.blocks = nn.Sequential(Block(), Block())
        self.ln_f, self.head = Norm(), nn.Linear(WIDTH, 5)

    def forward(self, images):
        x = self.stem(images).permute(0, 2, 3, 1).flatten(1, 2) + self.table
        return self.head(self.ln_f(self.blocks(x)).mean(dim=1))
