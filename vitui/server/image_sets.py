"""Image datasets on the server: uploaded, from the `--photos` directory, and bundled."""

import hashlib
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import vitcore
from vitcore.arrays import Array
from vitcore.datasets.dataset import SampleLabel, SkippedFile
from vitcore.images import formats
from vitcore.images.read import MAX_SIDE_PIXELS, decode_image
from vitcore.training.texture_dataset import TEXTURES, load_texture_half
from vitui.server import options, source_images
from vitui.server.stored_images import decode_stored_copy, encode_stored_copy

MAX_UPLOADED_IMAGE_COUNT, MAX_HOST_IMAGE_COUNT = 300, 2000
THUMBNAIL_SIZE_PIXELS = 112
_CROP_COUNT = 6  # per bundled image


@dataclass(frozen=True, eq=False)
class DatasetImage:
    name: str
    content_key: str  # a digest of the file, or an equally unique name
    # None for an upload, until a job gets its stored copy. A path is an image of --photos.
    file: bytes | Path | formats.DeferredFile | None
    sample_label: SampleLabel
    is_private: bool = False  # True for an upload

    def read_bytes(self) -> bytes:
        assert self.file is not None
        return formats.read_file(self.file)

    def decode_pixels(self, max_side_pixels: int = MAX_SIDE_PIXELS) -> Array:
        decode_file = decode_stored_copy if self.is_private else decode_image
        return decode_file(self.read_bytes(), max_side_pixels)


@dataclass(frozen=True)
class ImageSet:
    images: Sequence[DatasetImage]
    skipped_files: Sequence[SkippedFile] = ()
    description: str = ""  # one sentence on the source of the classes and splits
    training_split: str | None = None


def compute_digest(file_bytes: bytes) -> str:
    return hashlib.sha256(file_bytes).hexdigest()


def encode_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=90, subsampling=0)
    return buffer.getvalue()


def _make_random_crops(name: str, image: Image.Image, class_name: str) -> list[DatasetImage]:
    rng, crops = np.random.default_rng(0), []
    for crop_number in range(1, _CROP_COUNT + 1):
        crop_size = int(min(image.size) * rng.uniform(0.45, 0.95))
        left_offset, top_offset = (
            int(rng.integers(length - crop_size + 1)) for length in image.size
        )
        file_bytes = encode_jpeg(
            image.crop((left_offset, top_offset, left_offset + crop_size, top_offset + crop_size))
        )
        file_name = f"{class_name}/{name} {crop_number}.jpg"
        crops.append(
            DatasetImage(file_name, compute_digest(file_bytes), file_bytes, SampleLabel(class_name))
        )
    return crops


@cache
def load_texture_crops(half_index: int) -> ImageSet:
    """Return crops of each texture's upper (`half_index` 0) or lower (1) half, a disjoint split."""
    crops = []
    for name in TEXTURES:
        crops += _make_random_crops(name, load_texture_half(name, half_index), class_name=name)
    return ImageSet(crops)


@cache
def load_host_images() -> ImageSet | None:
    """Return the `--photos` images, subsampled to `MAX_HOST_IMAGE_COUNT`, or None if unset."""
    arguments = options.get_options()
    if not arguments.photos:
        return None
    dataset = vitcore.read_dataset(arguments.photos, arguments.photos_layout)
    stride = max(1, math.ceil(len(dataset.samples) / MAX_HOST_IMAGE_COUNT))
    samples, skipped_files = dataset.samples[::stride], list(dataset.skipped)
    if stride > 1:
        skip_reason = (
            f"The limit is {MAX_HOST_IMAGE_COUNT:,}, so only one photo in {stride} is used."
        )
        skipped_count = len(dataset.samples) - len(samples)
        skipped_files.append(SkippedFile(f"{skipped_count:,} photos", skip_reason))
    images = []
    for sample in samples:
        file = (
            sample.image
            if isinstance(sample.image, formats.DeferredFile)
            else Path(str(sample.image))
        )
        images.append(DatasetImage(sample.path, f"host {sample.path}", file, sample.label))
    description = dataset.description + "".join(
        f" If the splits are the classes, restart with --photos-layout {layout}."
        for layout in dataset.alternative_layouts
    )
    return ImageSet(images, skipped_files, description, dataset.training_split)


# Job functions that decode a DatasetImage.


def create_thumbnail(
    dataset_image: DatasetImage, size_pixels: int = THUMBNAIL_SIZE_PIXELS
) -> Array:
    image = Image.fromarray(dataset_image.decode_pixels(4 * size_pixels))
    return np.asarray(ImageOps.fit(image, (size_pixels, size_pixels)))


def load_source_image(dataset_image: DatasetImage) -> source_images.SourceImage:
    file_bytes = dataset_image.read_bytes()
    stored_copy = file_bytes if dataset_image.is_private else encode_stored_copy(file_bytes)
    is_bundled = not dataset_image.is_private and isinstance(dataset_image.file, bytes)
    image = source_images.load_stored_copy(stored_copy)
    return replace(image, name=dataset_image.name, is_bundled=is_bundled)
