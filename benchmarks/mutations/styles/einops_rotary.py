"""Einops, half-split rotary positions, fused attention, RMSNorm and SwiGLU."""

import torch
import torch.nn.functional as F
from einops import rearrange, reduce
from torch import nn

IMAGE_SIZE = (16, 16)
WIDTH, HEAD_COUNT = 24, 3
ANGLES = torch.kron(
    torch.cartesian_prod(torch.arange(4.0), torch.arange(4.0)), torch.tensor([1, 0.3])
)


def apply_rope(x):
    first, second = x.chunk(2, dim=-1)
    cos, sin = ANGLES.cos(), ANGLES.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH)
        self.gate, self.up = nn.Linear(WIDTH, 40), nn.Linear(WIDTH, 40)
        self.down = nn.Linear(40, WIDTH)

    def forward(self, x):
        q, k, v = rearrange(self.qkv(self.norm1(x)), "b n (s h d) -> s b h n d", s=3, h=HEAD_COUNT)
        mixed = F.scaled_dot_product_attention(apply_rope(q), apply_rope(k), v, is_causal=False)
        x = x + self.out(rearrange(mixed, "b h n d -> b n (h d)"))
        normalized = self.norm2(x)
        return x + self.down(F.silu(self.gate(normalized)) * self.up(normalized))


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.blocks = nn.Linear(48, WIDTH), nn.Sequential(Block(), Block())
        self.norm, self.head = nn.RMSNorm(WIDTH), nn.Linear(WIDTH, 5)

    def forward(self, images):
        x = self.embed(rearrange(images, "b c (h p) (w q) -> b (h w) (p q c)", p=4, q=4))
        return self.head(reduce(self.norm(self.blocks(x)), "b n d -> b d", "mean"))
