"""Verification of the patch embedding: each token is one function of one patch, plus a position."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import torch

from vitcore.pytorch.checking.encoder import Encoder
from vitcore.pytorch.checking.findings import FindingCollector, UnverifiedError
from vitcore.pytorch.checking.graph import (
    find_dependencies,
    get_constants,
    get_location,
    is_affine_path,
    is_projection,
    is_reduction,
    make_random_storage,
    replay,
)
from vitcore.pytorch.checking.layer_sequence import check_known_layers, get_kinds, read_layers
from vitcore.pytorch.checking.token_layouts import Layout, TokenLayouts, has_equal_rows
from vitcore.pytorch.probing.replay import Storages, TensorView, find_calls_between
from vitcore.pytorch.recording import RecordedCall

_PATCH_FIX = "x = F.unfold(x, p, stride=p).transpose(1, 2)"


@dataclass(frozen=True)
class Embedding:
    token_grid: Any  # the token index of each patch, (rows, columns)
    uniform_tokens: Any  # the tokens of an image whose patches are all equal, (n, D)
    calls: list[RecordedCall]  # from the last linear layer to the encoder


def check_embedding(
    image: RecordedCall,
    encoder: Encoder,
    layout: Layout,
    patch_size: int | None,
    collector: FindingCollector,
) -> Embedding | None:
    """Return the embedding from `image` to the encoder, or None after reporting a fault."""
    start, image_view = encoder.start, TensorView(image, image.output_view[0])
    calls = find_calls_between([image], [start])
    projections = [*filter(is_projection, calls)]
    location = projections[0].module_stack[-2:][0] if projections else ""
    convolutions = [call for call in projections if not call.operands]
    # The arguments are input, weight, bias, stride and padding.
    if any(call.name == "constant_pad_nd" for call in calls) or any(
        call.arguments[1].shape[-1] > call.arguments[3][-1] or any(call.arguments[4])
        for call in convolutions
    ):
        raise UnverifiedError("the patches and positions, since the patches overlap or are padded")

    storage = make_random_storage(image).requires_grad_()
    tokens = layout.to_rows(replay({image: storage}, [start])[start])
    owners, is_shared = _find_pixel_owners(tokens, storage)
    owners = image_view.select(owners)
    if is_shared.any():
        unused_fraction = float((owners < 0).float().mean())
        _report_mixed_patches(calls, bool(convolutions), unused_fraction, location, collector)
        return None
    if (grid := _find_token_grid(owners, patch_size, location, collector)) is None:
        return None
    token_grid, patch_shape = grid

    def run(patch: Any, is_nan: Any) -> Storages:
        """Replay an image of copies of `patch`, with NaN in the patches of the tokens `is_nan`."""
        storage = torch.zeros_like(image.output_view).flatten()
        tiles = patch.repeat(1, *token_grid.shape)
        pixels = image_view.select(storage)
        pixels[:, : tiles.shape[1], : tiles.shape[2]] = tiles
        pixels[is_nan[owners] & (owners >= 0)] = torch.nan
        return replay({image: storage}, [start])

    patches = torch.randn(2, len(owners), *patch_shape)
    patch_tokens = token_grid.flatten().sort().values
    is_linear = is_affine_path([image], start)
    if not is_linear:
        _check_layers(
            image, encoder, lambda is_nan: run(patches[0], is_nan), patch_tokens, collector
        )
    no_tokens = torch.zeros(encoder.token_count, dtype=torch.bool)
    first_tokens, second_tokens = (layout.to_rows(run(p, no_tokens)[start]) for p in patches)
    if not has_equal_rows((first_tokens - second_tokens)[patch_tokens]):
        if calls[-1].name in ("mul", "div"):
            cause = "The position embeddings multiply the tokens, where they should be added."
            collector.add_fault("positions", get_location(start), cause, "x = x + self.pos_embed")
        elif not is_linear:
            raise UnverifiedError("the positions, which go through a nonlinear layer")
        else:
            cause = "The same pixels are embedded differently in different patches."
            collector.add_fault("patch order", location, cause, _PATCH_FIX)
        return None
    tables = [table for call in calls if call.name == "add" for table in get_constants(call)]
    if any(a.numel() > encoder.width and torch.equal(a, b) for a, b in combinations(tables, 2)):
        cause = "The position embeddings are added twice."
        collector.add_fault("positions", get_location(start), cause, "x = x + self.pos_embed, once")
    return Embedding(token_grid, first_tokens, find_calls_between(projections[-1:], [start]))


def _find_pixel_owners(tokens: Any, pixels: Any) -> tuple[Any, Any]:
    """Return the token that each of `pixels` affects or -1, and whether it affects several."""
    indices = torch.arange(len(tokens))
    owners = torch.zeros_like(pixels, dtype=torch.long)
    is_shared = is_used = torch.zeros_like(pixels, dtype=torch.bool)
    for bit in (1 << shift for shift in range(max(1, (len(tokens) - 1).bit_length()))):
        (affects_set,) = find_dependencies(tokens[indices & bit > 0], [pixels])
        (affects_clear,) = find_dependencies(tokens[indices & bit == 0], [pixels])
        owners += bit * affects_set
        is_shared, is_used = is_shared | (affects_set & affects_clear), affects_set | affects_clear
    return torch.where(is_used, owners, -1), is_shared


def _report_mixed_patches(
    calls: list[RecordedCall],
    has_convolution: bool,
    unused_fraction: float,
    location: str,
    collector: FindingCollector,
) -> None:
    """Report an embedding in which a pixel affects several tokens."""
    for call in filter(is_reduction, calls):
        if call.name != "native_layer_norm":
            raise UnverifiedError("the patches and positions, since a token reads several patches")
        if len(call.arguments[1]) > 1:
            cause = "LayerNorm runs over all the tokens together."
            return collector.add_fault("norm axis", get_location(call), cause, "nn.LayerNorm(D)")
    first_layer = next(filter(is_projection, calls), None)
    if unused_fraction and not has_convolution:
        cause = (
            f"Some pixels go into several tokens, and {unused_fraction:.0%} of the image into "
            "none. Check the indices that slice the patches."
        )
        collector.add_fault("patches", location, cause, _PATCH_FIX)
    elif any(call.name == "cat" and len(call.parents) > 1 for call in calls) or (
        first_layer and first_layer.parents[0].output.numel() > calls[0].output.numel()
    ):
        cause = "A patch goes into several tokens. It should go into one."
        collector.add_fault("patches", location, cause, _PATCH_FIX)
    elif has_convolution:
        collector.add_known_bug("convolution not transposed", location)
    else:
        cause = "The embedded patches are reshaped so that a token holds features of several."
        collector.add_fault("patches", location, cause, _PATCH_FIX)


def _find_token_grid(
    owners: Any, patch_size: int | None, location: str, collector: FindingCollector
) -> tuple[Any, tuple[int, int]] | None:
    """Return each patch's token and the patch shape, given each pixel's token, (C, H, W)."""
    _, height, width = owners.shape
    _, rows, columns = (owners == owners.max()).nonzero().T
    shape = patch_height, patch_width = tuple(int(x.max() - x.min()) + 1 for x in (rows, columns))
    token_grid = owners[
        0, : height - patch_height + 1 : patch_height, : width - patch_width + 1 : patch_width
    ]
    expected_owners = token_grid.repeat_interleave(patch_height, 0).repeat_interleave(
        patch_width, 1
    )
    covered_owners = owners[:, : len(expected_owners), : expected_owners.shape[1]]
    is_strip = patch_height != patch_width and (
        patch_size or min(shape) == 1 or patch_height == height or patch_width == width
    )
    if (covered_owners < 0).any() and len(rows) == len(owners) * patch_height * patch_width:
        cause = f"{(owners < 0).float().mean():.0%} of the image goes into no token."
    elif (
        is_strip
        or not (covered_owners == expected_owners).all()
        or len(token_grid.unique()) < token_grid.numel()
    ):
        cause = "A token's pixels are not one square of the image, in all its channels."
    else:
        if patch_height != patch_width or patch_size not in (None, patch_height):
            expected_shape = f"{patch_size}×{patch_size}" if patch_size else "square"
            collector.differences.append(
                f"its patches are {patch_height}×{patch_width}, not {expected_shape}"
            )
        return token_grid, (patch_height, patch_width)
    collector.add_fault("patches", location, cause, _PATCH_FIX)
    return None


def _check_layers(
    image: RecordedCall,
    encoder: Encoder,
    run: Callable[[Any], Storages],
    patch_tokens: Any,
    collector: FindingCollector,
) -> None:
    """Check that the embedding's only nonlinear layers are norms."""
    token_groups = [patch_tokens, torch.arange(encoder.token_count)]
    layouts = TokenLayouts(run, encoder.token_count, token_groups)
    with collector.record_unverified():
        layers = read_layers(image, encoder.start, layouts)
        if check_known_layers(layers, collector) and {*get_kinds(layers)} != {"linear", "norm"}:
            raise UnverifiedError("the patch embedding, which is not linear")
