"""As in Llama: complex rotary positions, a hand-written RMSNorm, QK norm and a chunked gate."""

import torch
import torch.nn.functional as F
from torch import nn

IMAGE_SIZE = (12, 16)
WIDTH, HEAD_COUNT, HEAD_WIDTH = 16, 2, 8
ANGLES = torch.kron(
    torch.cartesian_prod(torch.arange(3.0), torch.arange(4.0)), torch.tensor([1, 0.2])
)
ROTATIONS = torch.polar(torch.ones_like(ANGLES), ANGLES)[:, None]


def rotate(heads):
    pairs = torch.view_as_complex(heads.unflatten(-1, (-1, 2)).contiguous())
    return torch.view_as_real(pairs * ROTATIONS).flatten(3)


class RMSNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.wqkv, self.wo = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.q_norm, self.k_norm = RMSNorm(HEAD_WIDTH), RMSNorm(HEAD_WIDTH)

    def forward(self, x):
        q, k, v = self.wqkv(x).unflatten(-1, (-1, HEAD_WIDTH)).split(HEAD_COUNT, dim=2)
        q, k = rotate(self.q_norm(q)), rotate(self.k_norm(k))
        y = F.scaled_dot_product_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2))
        return self.wo(y.transpose(1, 2).reshape(x.shape))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.attention_norm = Attention(), RMSNorm(WIDTH)
        self.w12, self.w3, self.mlp_norm = (
            nn.Linear(WIDTH, 48),
            nn.Linear(24, WIDTH),
            RMSNorm(WIDTH),
        )

    def forward(self, x):
        h = x + self.attention(self.attention_norm(x))
        gate, up = self.w12(self.mlp_norm(h)).chunk(2, dim=-1)
        return h + self.w3(F.gelu(gate) * up)


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.blocks = nn.Conv2d(3, WIDTH, 4, 4), nn.Sequential(Block(), Block())
        self.norm, self.head = RMSNorm(WIDTH), nn.Linear(WIDTH, 5)

    def forward(self, images):
        tokens = self.embed(images).permute(0, 2, 3, 1).flatten(1, 2)
        return self.head(self.norm(self.blocks(tokens)).mean(dim=1))
