"""Post-norm blocks with GeGLU, a fused key-value projection and a softmax normalized last."""

import torch
import torch.nn.functional as F
from torch import nn

IMAGE_SIZE = (16, 12)
WIDTH, HEAD_COUNT, HEAD_WIDTH = 20, 4, 5


def split_heads(x):
    return x.unflatten(-1, (HEAD_COUNT, HEAD_WIDTH)).movedim(2, 1)


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.to_q, self.to_kv = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.to_out = nn.Linear(WIDTH, WIDTH)

    def forward(self, tokens):
        query = split_heads(self.to_q(tokens)) / HEAD_WIDTH**0.5
        key, value = map(split_heads, self.to_kv(tokens).chunk(2, dim=-1))
        scores = query.matmul(key.mT)
        exponentials = torch.exp(scores - scores.max(dim=-1, keepdim=True).values)
        context = exponentials.matmul(value) / exponentials.sum(dim=-1, keepdim=True)
        return self.to_out(torch.cat(context.unbind(1), dim=-1))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = SelfAttention()
        self.expand, self.contract = nn.Linear(WIDTH, 64), nn.Linear(32, WIDTH)
        self.attention_norm, self.output_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, tokens):
        attended = self.attention_norm(self.attention(tokens) + tokens)
        hidden, gate = self.expand(attended).chunk(2, dim=-1)
        return self.output_norm(self.contract(hidden * F.gelu(gate)) + attended)


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.projection = nn.Linear(48, WIDTH)
        self.class_embedding = nn.Embedding(1, WIDTH)
        self.position_embedding = nn.Embedding(13, WIDTH)
        self.layers = nn.ModuleList([Layer(), Layer()])
        self.classifier = nn.Linear(WIDTH, 5)

    def forward(self, images):
        patches = [patch.flatten(1) for row in images.split(4, 2) for patch in row.split(4, 3)]
        tokens = self.projection(torch.stack(patches, 1))
        class_tokens = self.class_embedding.weight.expand(len(images), 1, WIDTH)
        tokens = torch.cat((class_tokens, tokens), 1) + self.position_embedding.weight
        for layer in self.layers:
            tokens = layer(tokens)
        return self.classifier(tokens.select(1, 0))
