"""Correct preprocessing pipelines in several styles, and mutations that each add one bug."""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
lazy import torch
lazy from torchvision import transforms
lazy from transformers import image_transforms

from vitcore.checks.bugs import MEAN_STD_PRESETS, select_mismatched_preset


def resize_with_pillow(image, size, filter_name):
    return np.asarray(image.resize(size[::-1], Image.Resampling[filter_name.upper()]))


def resize_with_numpy(image, size, filter_name):
    """Resize each channel as floats, without rounding or clipping."""
    planes = (Image.fromarray(np.float32(channel)) for channel in image.split())
    return np.dstack([resize_with_pillow(plane, size, filter_name) for plane in planes])


def resize_with_torchvision(image, size, filter_name):
    resize = transforms.Resize(size, transforms.InterpolationMode(filter_name))
    return resize(transforms.PILToTensor()(image)).permute(1, 2, 0).numpy()


def resize_with_interpolate(image, size, filter_name, antialias=True):
    batch = torch.from_numpy(np.float32(image)).permute(2, 0, 1)[None]
    resized_batch = torch.nn.functional.interpolate(
        batch, size, mode=filter_name, antialias=antialias and filter_name != "nearest"
    )
    return resized_batch[0].permute(1, 2, 0).numpy()


def resize_with_transformers(image, size, filter_name):
    return image_transforms.resize(np.asarray(image), size, Image.Resampling[filter_name.upper()])


RESIZERS = {
    "PIL": resize_with_pillow,
    "NumPy": resize_with_numpy,
    "torchvision": resize_with_torchvision,
    "interpolate": resize_with_interpolate,
    "transformers": resize_with_transformers,
}
_ROUNDING_BY_STYLE = {"PIL": round, "NumPy": round}  # the others truncate a resized side


def keep_value(value):
    return value


@dataclass(frozen=True)
class Pipeline:
    style: str
    short_side_length: int
    is_squashed: bool
    filter_name: str
    mean: tuple
    std: tuple
    crop_position: tuple = (0.5, 0.5)  # fractions of the margins
    antialias: bool = True
    transform_image: Callable = keep_value  # of the PIL image
    transform_levels: Callable = keep_value  # of the (H, W, C) crop, from 0 to 255
    transform_tensor: Callable = keep_value  # of the normalized (H, W, C) crop

    @classmethod
    def from_config(cls, config, style):
        filter_name = config.resample.name.lower()
        return cls(
            style, config.resize_size[0], config.is_squashed, filter_name, config.mean, config.std
        )

    def normalize_levels(self, levels):
        return (levels / 255 - self.mean) / self.std

    def preprocess_image(self, image):
        """Return the (3, 224, 224) float32 tensor for the PIL `image`."""
        image, round_length = self.transform_image(image), _ROUNDING_BY_STYLE.get(self.style, int)
        size = [
            round_length(
                self.short_side_length * (1 if self.is_squashed else side / min(image.size))
            )
            for side in image.size[::-1]
        ]
        if self.antialias:
            levels = RESIZERS[self.style](image, tuple(size), self.filter_name)
        else:
            levels = resize_with_interpolate(image, size, self.filter_name, antialias=False)
        top, left = (
            int((side - 224) * fraction) for side, fraction in zip(size, self.crop_position)
        )
        levels = self.transform_levels(np.float32(levels[top : top + 224, left : left + 224]))
        return np.float32(self.transform_tensor(self.normalize_levels(levels)).transpose(2, 0, 1))


def compress_jpeg(image, quality):
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(buffer)


def erase_square(tensor, rng):
    (top, left), side_length = rng.integers(0, 190, 2), rng.integers(6, 30)
    square = tensor[top : top + side_length, left : left + side_length]
    square[:] = (
        tensor.min() if square.mean() > np.mean([tensor.min(), tensor.max()]) else tensor.max()
    )
    return tensor


def cast_with_wraparound(values):
    return values.astype(np.int64) % 256


def list_mutations(pipeline, rng):
    """Return (`check_input`'s fault, changed fields of `pipeline`) by mutation name."""
    normalize = pipeline.normalize_levels
    other_mean, other_std = MEAN_STD_PRESETS[select_mismatched_preset(pipeline.std)]
    gamma, offset = rng.choice([0.45, 0.8, 1.25, 2.2]), rng.integers(60, 128)
    exif_transpose = Image.Transpose[rng.choice(["ROTATE_90", "ROTATE_180", "ROTATE_270"])]
    bar_color, bar_position = (int(rng.choice([0, 114, 255])),) * 3, rng.choice([0, 0.5])

    def change_image(function):
        return {"transform_image": function}

    def change_levels(function):
        return {"transform_levels": function}

    def change_tensor(function):
        return {"transform_tensor": function}

    def pad_to_square(image):
        size, centering = (max(image.size),) * 2, (bar_position, bar_position)
        return ImageOps.pad(image, size, color=bar_color, centering=centering)

    def downscale_image(image):
        return image.resize([side * 90 // min(image.size) for side in image.size]).resize(
            image.size
        )

    return {
        "squash": (
            "cropped" if pipeline.is_squashed else "squashed",
            {"is_squashed": not pipeline.is_squashed, "short_side_length": 224},
        ),
        "tight crop": ("crop", {"short_side_length": int(rng.integers(285, 400))}),
        "corner crop": (
            "crop",
            {"short_side_length": max(248, pipeline.short_side_length), "crop_position": (0, 0)},
        ),
        "random crop": (
            "crop",
            {"short_side_length": int(rng.integers(285, 360)), "crop_position": rng.random(2)},
        ),
        "letterbox": ("letterboxed", {"short_side_length": 224, **change_image(pad_to_square)}),
        "EXIF ignored": ("rotated", change_image(lambda image: image.transpose(exif_transpose))),
        "mirror": ("flipped", change_image(ImageOps.mirror)),
        "vertical flip": ("flipped", change_image(ImageOps.flip)),
        "BGR": ("BGR", change_levels(lambda levels: levels[..., ::-1])),
        "other statistics": ("statistics", {"mean": other_mean, "std": other_std}),
        "no division": ("0–255", change_levels(lambda levels: levels * 255)),
        "double division": ("rescaled twice", change_levels(lambda levels: levels / 255)),
        "double normalization": (
            "normalised twice",
            change_tensor(lambda tensor: normalize(tensor * 255)),
        ),
        "no normalization": ("not normalised", {"mean": 0, "std": 1}),
        "gamma": ("gamma", change_levels(lambda levels: 255 * (levels.clip(0) / 255) ** gamma)),
        "uint8 cast": (
            "wrap-around",
            change_tensor(lambda tensor: normalize(cast_with_wraparound(tensor * 255))),
        ),
        "uint8 overflow": (
            "wrap-around",
            change_levels(lambda levels: cast_with_wraparound(levels - offset)),
        ),
        "clip": ("clipped", change_tensor(lambda tensor: tensor.clip(0, 1))),
        "inversion": ("inverted", change_levels(lambda levels: 255 - levels)),
        "variance for std": ("statistics", {"std": np.square(pipeline.std)}),
        "BGR after normalization": ("BGR", change_tensor(lambda tensor: tensor[..., ::-1])),
        "channel roll": ("channel order", change_levels(lambda levels: np.roll(levels, 1, -1))),
        "YCbCr": (
            "color",
            change_levels(
                lambda levels: np.float32(
                    Image.fromarray(np.uint8(levels.clip(0, 255))).convert("YCbCr")
                )
            ),
        ),
        "saturation": ("color", change_image(lambda image: ImageEnhance.Color(image).enhance(0.5))),
        "grayscale": (
            "grey",
            change_levels(lambda levels: levels.mean(-1, keepdims=True).repeat(3, -1)),
        ),
        "integer cast": ("integer cast", change_tensor(np.floor)),
        "transpose": ("transposed", change_tensor(lambda tensor: tensor.swapaxes(0, 1))),
        "reshape": (
            "scrambled axes",
            change_tensor(lambda tensor: tensor.reshape(3, 224, 224).transpose(1, 2, 0)),
        ),
        "nearest": ("resize filter", {"filter_name": "nearest"}),
        "no antialiasing": ("resize filter", {"antialias": False}),
        "JPEG": ("compressed", change_image(lambda image: compress_jpeg(image, 15))),
        "small intermediate": ("blurred", change_image(downscale_image)),
        "sharpening": (
            "detail",
            change_image(lambda image: image.filter(ImageFilter.UnsharpMask(3))),
        ),
        "noise": ("detail", change_levels(lambda levels: levels + rng.normal(0, 3, levels.shape))),
        "erasing": ("detail", change_tensor(lambda tensor: erase_square(tensor, rng))),
    }


_MUTATION_NAMES = list(
    list_mutations(Pipeline("PIL", 224, False, "", (0.5,), (0.5,)), np.random.default_rng(0))
)
_GEOMETRY_NAMES = _MUTATION_NAMES[: _MUTATION_NAMES.index("BGR")]
_VALUE_NAMES = _MUTATION_NAMES[len(_GEOMETRY_NAMES) : _MUTATION_NAMES.index("variance for std")]


def list_mutation_sets(rng):
    """Return each mutation alone, each value bug with a random geometry bug, and 15 empty sets."""
    pairs = [(str(rng.choice(_GEOMETRY_NAMES)), value_name) for value_name in _VALUE_NAMES]
    return [*((name,) for name in _MUTATION_NAMES), *pairs, *[()] * 15]


def mutate_pipeline(pipeline, mutation_names, rng):
    """Return the mutated pipeline, and the faults that `check_input` should report for it."""
    mutations, faults = list_mutations(pipeline, rng), set()
    for name in mutation_names:
        fault, changes = mutations[name]
        pipeline = replace(pipeline, **changes)
        faults.add(fault)
    return pipeline, faults
