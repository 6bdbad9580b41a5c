"""Correct patchify functions in several styles, and mutations that each add one bug."""

from functools import partial

import numpy as np
from einops import rearrange
lazy import torch

import vitcore


def patchify_with_numpy(batch, patch_size):
    batch_size, channel_count, height, _ = batch.shape
    grid = batch.reshape(
        batch_size, channel_count, height // patch_size, patch_size, -1, patch_size
    )
    return grid.transpose(0, 2, 4, 3, 5, 1).reshape(batch_size, -1, channel_count * patch_size**2)


def patchify_with_einops(batch, patch_size):
    return rearrange(batch, "b c (h p) (w q) -> b (h w) (c p q)", p=patch_size, q=patch_size)


def patchify_with_loops(batch, patch_size):
    patches = [
        batch[..., top : top + patch_size, left : left + patch_size].reshape(len(batch), -1)
        for top in range(0, batch.shape[2], patch_size)
        for left in range(0, batch.shape[3], patch_size)
    ]
    return np.stack(patches, axis=1)


def patchify_with_unfold(batch, patch_size):
    tensor = torch.from_numpy(batch.copy())
    return torch.nn.functional.unfold(tensor, patch_size, stride=patch_size).mT.numpy()


STYLES = {
    "NumPy": patchify_with_numpy,
    "einops": patchify_with_einops,
    "loops": patchify_with_loops,
    "unfold": patchify_with_unfold,
}


def overwrite_input(patchify, batch):
    patches = patchify(batch).copy()
    batch[:] = 0
    return patches


def read_in_memory_order(patchify, batch):
    return patchify(batch.ravel("K").reshape(batch.shape))


def list_mutations(patch_size):
    """Return (expected fault, function of (correct patchify, BCHW batch)) by mutation name."""

    def reshape_flat(patchify, batch):
        return batch.reshape(patchify(batch).shape)

    def order_by_column(patchify, batch):
        grid_pattern = "b (h w) d -> b (w h) d"
        return rearrange(patchify(batch), grid_pattern, h=batch.shape[2] // patch_size)

    def swap_sides(patchify, batch):
        return patchify(batch.reshape(batch.swapaxes(2, 3).shape))

    def reshape_channels(patchify, batch):
        return patchify(batch.transpose(0, 2, 3, 1).reshape(batch.shape))

    def mix_batch(patchify, batch):
        return patchify(batch).swapaxes(0, 1).reshape(patchify(batch).shape)

    def reverse_split(patchify, batch):
        pattern = "b c (p h) (q w) -> b c (h p) (w q)"
        return patchify(rearrange(batch, pattern, p=patch_size, q=patch_size))

    lost_fault = "pixels lost or repeated"
    return {
        "flat reshape": ("strips", reshape_flat),
        "column order": ("column order", order_by_column),
        "sides swapped": ("height and width swapped", swap_sides),
        "channels reshaped": ("channel axis", reshape_channels),
        "batch mixed": ("batch mixed", mix_batch),
        "split reversed": ("split reversed", reverse_split),
        "no transpose": ("missing transpose", lambda patchify, batch: patchify(batch).mT),
        "last row lost": (lost_fault, lambda patchify, batch: patchify(batch[:, :, :-patch_size])),
        "width from height": (
            lost_fault,
            lambda patchify, batch: patchify(batch[..., : batch.shape[2]]),
        ),
        "fixed height": (lost_fault, lambda patchify, batch: patchify(batch[:, :, :224])),
        "first image only": (lost_fault, lambda patchify, batch: patchify(batch[:1])),
        "channels reversed": ("order inside", lambda patchify, batch: patchify(batch[:, ::-1])),
        "scaled": ("values changed", lambda patchify, batch: patchify(batch) / 255),
        "integer buffer": ("values changed", lambda patchify, batch: patchify(batch).astype(int)),
        "uint8 buffer": (
            "values changed",
            lambda patchify, batch: patchify(batch).astype(int).astype(np.uint8),
        ),
        "clipped": ("values changed", lambda patchify, batch: patchify(batch).clip(0)),
        "squeeze": ("batch size", lambda patchify, batch: patchify(batch).squeeze()),
        "fixed batch size": ("batch size", lambda patchify, batch: patchify(batch[:2])),
        "input overwritten": ("input modified", overwrite_input),
        "memory order": ("memory layout", read_in_memory_order),
    }


def iter_patchify_cases(rng, style_names, repeat_count):
    """Yield (checker name, description, expected faults, call) for each function."""
    for name in [*list_mutations(1), *["correct"] * 6] * repeat_count:
        style_name, patch_size = rng.choice(style_names), int(rng.choice([4, 7, 8, 14, 16, 32]))
        function, faults = partial(STYLES[style_name], patch_size=patch_size), set()
        if name != "correct":
            fault, mutate = list_mutations(patch_size)[name]
            function, faults = partial(mutate, function), {fault}
        call = partial(vitcore.check_patchify, function, patch_size, "BCHW")
        yield "check_patchify", f"{name}, {style_name}, patch {patch_size}", faults, call
