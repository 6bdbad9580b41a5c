"""As in vit-pytorch: einops' einsum, norms around the embedding, and interleaved rotary pairs."""

import torch
from einops import einsum, rearrange, repeat
from einops.layers.torch import Rearrange
from torch import nn

IMAGE_SIZE = (12, 12)
WIDTH, HEAD_COUNT, HEAD_WIDTH = 20, 2, 8
COORDINATES = torch.cartesian_prod(torch.arange(3.0), torch.arange(3.0))
ANGLES = torch.kron(COORDINATES, torch.tensor([1, 1, 0.3, 0.3]))
SIN, COS = ANGLES.sin(), ANGLES.cos()


def rotate_patches(heads):
    prefix, patches = heads[:, :, :1], heads[:, :, 1:]
    turned = torch.stack((-patches[..., 1::2], patches[..., ::2]), dim=-1).flatten(-2)
    return torch.cat((prefix, patches * COS + turned * SIN), dim=2)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.attend = nn.LayerNorm(WIDTH), nn.Softmax(dim=-1)
        self.to_q, self.to_kv = nn.Linear(WIDTH, 16, bias=False), nn.Linear(WIDTH, 32, bias=False)
        self.to_out = nn.Linear(16, WIDTH)

    def forward(self, x):
        x = self.norm(x)
        qkv = (self.to_q(x), *self.to_kv(x).chunk(2, dim=-1))
        q, k, v = (rearrange(part, "b n (h d) -> b h n d", h=HEAD_COUNT) for part in qkv)
        dots = einsum(rotate_patches(q), rotate_patches(k), "b h i d, b h j d -> b h i j")
        out = einsum(self.attend(dots * HEAD_WIDTH**-0.5), v, "b h i j, b h j d -> b h i d")
        return self.to_out(rearrange(out, "b h n d -> b n (h d)"))


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.to_patch_embedding = nn.Sequential(
            Rearrange("b c (h p) (w q) -> b (h w) (p q c)", p=4, q=4),
            nn.LayerNorm(48),
            nn.Linear(48, WIDTH),
            nn.LayerNorm(WIDTH),
        )
        self.cls_token = nn.Parameter(torch.randn(1, WIDTH))
        self.layers = nn.ModuleList()
        for _ in range(2):
            mlp = nn.Sequential(
                nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 30), nn.GELU(), nn.Linear(30, WIDTH)
            )
            self.layers.append(nn.ModuleList([Attention(), mlp]))
        self.mlp_head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 5))

    def forward(self, images):
        x = self.to_patch_embedding(images)
        x = torch.cat((repeat(self.cls_token, "n d -> b n d", b=len(x)), x), dim=1)
        for attention, mlp in self.layers:
            x = attention(x) + x
            x = mlp(x) + x
        return self.mlp_head(x[:, 0])
