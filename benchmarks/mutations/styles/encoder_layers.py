"""nn.TransformerEncoder with one head, pixel_unshuffle, and row and column positions."""

import torch
import torch.nn.functional as F
from torch import nn

IMAGE_SIZE = (16, 16)
WIDTH = 16


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Conv2d(48, WIDTH, 1)
        self.row_embed = nn.Parameter(torch.zeros(1, WIDTH, 4, 1))
        self.column_embed = nn.Parameter(torch.zeros(1, WIDTH, 1, 4))
        layer = nn.TransformerEncoderLayer(
            WIDTH, 1, 32, activation="gelu", batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(WIDTH), False)
        self.pre_logits, self.head = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 5)

    def forward(self, images):
        feature_map = self.embed(F.pixel_unshuffle(images, 4)) + self.row_embed + self.column_embed
        tokens = self.encoder(feature_map.flatten(2).permute(0, 2, 1))
        pooled = F.adaptive_avg_pool1d(tokens.transpose(1, 2), 1).squeeze(2)
        return self.head(torch.tanh(self.pre_logits(pooled)))
