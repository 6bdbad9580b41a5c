# %% [markdown]
# # Write a Vision Transformer in PyTorch, and train it
#
# This follows `vit_numpy.ipynb`, which explains each part. Here you write the same model as four
# `forward` methods, have it checked, train it for about a minute, and open it in ViT Explorer.
# Nothing is downloaded. In a clone of ViT Explorer, run `pip install ".[torch]" jupyterlab`.
#
# Three things differ from NumPy. Every tensor has a first axis B, for a **batch** of images that
# must not affect each other. Images have their channels first, (B, C, H, W). And a module holds its
# own weights: `self.out(x)`, for an `nn.Linear`, does what `x @ w_out + b_out` did.
#
# The layers are declared for you. Replace each `raise NotImplementedError`.

# %%
from pathlib import Path

import torch
from PIL import Image
from torch import nn

import vitcore
import vitui
from vitcore.exercises import remove_fixes
from vitcore.training.tasks import TASKS, make_examples

# %% [markdown]
# ## Step 1. The embedding
#
# $$\mathbf{z}_0 = [\,\mathbf{x}_\text{class};\ \mathbf{x}_p^1\mathbf{E};\ \cdots;\
# \mathbf{x}_p^N\mathbf{E}\,] + \mathbf{E}_{pos}$$
#
# A convolution whose stride equals its kernel size cuts the patches and applies the linear layer in
# one move. It returns (B, D, H / P, W / P), which you have to rearrange into one row for each
# patch, running along each row of the grid. Every image needs its own copy of the CLS token, which
# comes first: see `Tensor.expand` and `torch.cat`.


# %%
class Embedding(nn.Module):
    def __init__(self, image_size, patch_size, channel_count, width):
        super().__init__()
        token_count = (image_size // patch_size) ** 2 + 1
        self.projection = nn.Conv2d(channel_count, width, patch_size, stride=patch_size)
        self.cls = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.positions = nn.Parameter(0.2 * torch.randn(1, token_count, width))

    def forward(self, images):
        """images (B, C, H, W) -> tokens (B, N + 1, D)"""
        # BEGIN SOLUTION
        tokens = self.projection(images).flatten(2).transpose(1, 2)
        return torch.cat([self.cls.expand(len(images), -1, -1), tokens], dim=1) + self.positions
        # END SOLUTION


# %% [markdown]
# ## Step 2. Attention with several heads
#
# $$\mathrm{SA} = \mathrm{softmax}\!\left(\frac{\mathbf{q}\mathbf{k}^\top}{\sqrt{d}}\right)
# \mathbf{v} \qquad \mathrm{MSA} = [\mathrm{SA}_1; \mathrm{SA}_2; \cdots]\,\mathbf{U}_{msa}$$
#
# This time, do without a loop over the heads. `@` multiplies the last two axes and treats the rest
# as a batch, so bring q, k and v to the shape (B, heads, n, d). As with the patches, a `reshape`
# alone gives that shape with the wrong values in it, and so does one on the way back.
#
# As in NumPy, the 3·D features from `self.qkv` are all of q, then k, then v, and each of the
# `head_count` heads takes d = D / `head_count` consecutive features of each.


# %%
class Attention(nn.Module):
    def __init__(self, width, head_count):
        super().__init__()
        self.head_count = head_count
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, x):
        """x (B, n, D) -> (B, n, D)"""
        # BEGIN SOLUTION
        batch_size, token_count, width = x.shape
        qkv = self.qkv(x).reshape(batch_size, token_count, 3, self.head_count, -1)
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        weights = (q @ k.transpose(-2, -1) / q.shape[-1] ** 0.5).softmax(dim=-1)
        return self.out((weights @ v).transpose(1, 2).reshape(batch_size, token_count, width))
        # END SOLUTION


# %% [markdown]
# ## Step 3. A block
#
# Each half reads a normalized copy of the tokens, and adds its result to them.
#
# $$\mathbf{z}' = \mathrm{MSA}(\mathrm{LN}_1(\mathbf{z})) + \mathbf{z} \qquad
# \mathbf{z}_\text{next} = \mathrm{MLP}(\mathrm{LN}_2(\mathbf{z}')) + \mathbf{z}'$$


# %%
class Block(nn.Module):
    def __init__(self, width, head_count):
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attention = Attention(width, head_count)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, z):
        """z (B, n, D) -> (B, n, D)"""
        # BEGIN SOLUTION
        z = z + self.attention(self.norm1(z))
        return z + self.mlp(self.norm2(z))
        # END SOLUTION


# %% [markdown]
# ## Step 4. The whole model
#
# Embed the images, apply every block and the last LayerNorm, and give each image's CLS token to the
# classification head. Return the logits, with no softmax: the loss applies its own.
#
# $$\text{logits} = \mathrm{head}(\mathrm{LN}(\mathbf{z}_L^0))$$


# %%
class ViT(nn.Module):
    def __init__(self, class_count=4, width=48, depth=3, head_count=3):
        super().__init__()
        self.embedding = Embedding(image_size=32, patch_size=8, channel_count=1, width=width)
        self.blocks = nn.ModuleList(Block(width, head_count) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, class_count)

    def forward(self, images):
        """images (B, 1, 32, 32) -> logits (B, class_count)"""
        # BEGIN SOLUTION
        z = self.embedding(images)
        for block in self.blocks:
            z = block(z)
        return self.head(self.norm(z)[:, 0])
        # END SOLUTION


# %% [markdown]
# ## Check it before you train it
#
# Most bugs in a ViT raise no error. The model still trains, only to a worse result. This check
# builds your class in two sizes, loads random weights, and compares each step with `vitcore`'s
# forward pass. It reports the first step that fails. After you change a class, run its cell and
# this one.

# %%
vitcore.check_exercise("pytorch_vit", ViT)

# %% [markdown]
# A model of your own design has no reference to compare with. For that there is `check_model`,
# which tests the behavior of any ViT: whether tokens mix, whether positions matter, and whether the
# images of a batch stay apart. It cannot know what you intended, such as how many heads. It also
# prints the code that fixes each fault, which `remove_fixes` leaves out here. Once the check above
# passes, plant a bug and see what this one finds.

# %%
if "not written" not in vitcore.check_exercise("pytorch_vit", ViT).faults:
    print(remove_fixes(vitcore.check_model(ViT(), image=32, patch=8, channels=1)))

# %% [markdown]
# ## Train it
#
# The images are drawn on the spot: a square, a triangle, a cross or a ring, at a random position,
# size and angle. Each step takes a batch, measures how wrong the logits are (the **loss**), and
# moves every weight a little in the direction that lowers it. Accuracy is measured on images that
# the model never trains on, and guessing gets 25%.

# %%
step_count = 2500


def load_examples(example_count, seed):
    images, labels = make_examples("which shape", example_count, seed)
    return torch.tensor(images).permute(0, 3, 1, 2) / 127.5 - 1, torch.tensor(labels)


train_images, train_labels = load_examples(30_000, seed=0)
test_images, test_labels = load_examples(1000, seed=1)

torch.manual_seed(0)
module = ViT()
optimizer = torch.optim.AdamW(module.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=3e-3, total_steps=step_count)
for step in range(1, step_count + 1):
    batch = torch.randint(len(train_images), (64,))
    loss = nn.functional.cross_entropy(module(train_images[batch]), train_labels[batch])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    if step % 500 == 0 or step == step_count:
        with torch.no_grad():
            accuracy = (module(test_images).argmax(dim=1) == test_labels).float().mean()
        print(f"step {step}: loss {loss.item():.2f}, test accuracy {accuracy:.0%}")

# %% [markdown]
# ## Open it in ViT Explorer
#
# `vitcore.load` reads your module, given what a module cannot say: how its input was scaled, what
# its outputs mean, and the names of its classes. The cell also saves 40 test images in `shapes/`.
#
# **The app opens on a photo of coffee, which your model can only call one of its four shapes.**
# Upload an image from `shapes/` in the sidebar, or click one on the page Your photos. Then see
# where your heads look on Attention, and what a shuffle does on Jigsaw. `server.stop()` closes the
# app.

# %%
class_names = TASKS["which shape"]
for index in range(40):
    directory = Path("shapes", class_names[test_labels[index]])
    directory.mkdir(parents=True, exist_ok=True)
    image = ((test_images[index, 0] + 1) * 127.5).round().byte()
    Image.fromarray(image.numpy()).save(directory / f"{index}.png")

model = vitcore.load(module, mean=0.5, std=0.5, output="softmax", labels=class_names)
server = vitui.explore(model, photos="shapes")
print(f"Open {server.url} and upload {Path('shapes/square/0.png').resolve()}")
