"""Image format detection and size limits, from the file header only."""

import io
import os
import struct
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import pillow_heif
from PIL import (
    AvifImagePlugin,  # noqa: F401 (registers its decoder)
    Image,
    ImageFile,
    JpegImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,  # noqa: F401
)

from vitcore.errors import InputError
from vitcore.images import png
from vitcore.validation import describe_value


class DeferredFile(ABC):
    """A file without a path that is read on demand, such as a member of a zip file."""

    @abstractmethod
    def read_bytes(self) -> bytes: ...


FileSource = str | os.PathLike[str] | bytes | DeferredFile
MAX_FILE_MB = 75
# JPEG's limit. A one-pixel-wide image needs far more memory than its pixel count suggests.
MAX_FILE_SIDE_PIXELS = 65_535
MAX_BASELINE_JPEG_MEGAPIXELS = 250  # the only format that can be downscaled during decoding
_PIXEL_LIMIT_LOCK = threading.Lock()

# format -> (maximum megapixels, peak bytes per pixel of a full decode)
_FORMAT_LIMITS = {
    "JPEG": (65, 7),
    "PNG": (65, 5),
    "HEIF": (65, 9),
    "AVIF": (65, 10),
    "TIFF": (65, 9),
    "GIF": (65, 3),
    "BMP": (65, 5),
    "WEBP": (25, 17),
}
_FORMAT_NAMES_TEXT = "JPEG, PNG, HEIC, AVIF, WebP, TIFF, GIF or BMP"

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def read_file(source: FileSource | IO[bytes]) -> bytes:
    max_bytes = MAX_FILE_MB * 2**20
    if isinstance(source, DeferredFile):
        source = source.read_bytes()
    try:
        if isinstance(source, str | os.PathLike):
            byte_count = Path(source).expanduser().stat().st_size
            file_bytes = b"" if byte_count > max_bytes else Path(source).expanduser().read_bytes()
        elif isinstance(source, bytes | bytearray | io.BufferedIOBase | io.RawIOBase):
            file_bytes = bytes(
                source if isinstance(source, bytes | bytearray) else source.read() or b""
            )
            byte_count = len(file_bytes)
        else:
            raise TypeError(
                f"source is {describe_value(source)}; expected a path, bytes or a binary file"
            )
    except (OSError, TypeError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"The file cannot be read: {reason}.") from error
    if byte_count > max_bytes:
        raise InputError(
            f"This file is {byte_count / 2**20:.1f} MB. The limit is {MAX_FILE_MB} MB."
        )
    return file_bytes


@contextmanager
def open_image(file_bytes: bytes) -> Iterator[ImageFile.ImageFile]:
    """Yield the image in `file_bytes` with only its header read and validated.

    Any exception in the `with` block is converted to InputError.
    """
    with translate_decoder_errors(), _open_header(png.strip_large_metadata(file_bytes)) as image:
        _validate_size(image)
        yield image


@contextmanager
def translate_decoder_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError("This picture has too many megapixels. Save a smaller copy.") from error
    except Exception as error:  # decoders raise arbitrary types on corrupt data
        raise InputError("This picture is damaged or cut off. Try saving it again.") from error


def get_bytes_per_pixel(image: Image.Image) -> int:
    return _FORMAT_LIMITS[_get_format_name(image)][1]


class _SharedBytesIO(io.BytesIO):
    """Pillow calls `getbuffer` for a file's length, and `BytesIO` then copies the whole file."""

    def getbuffer(self) -> memoryview:
        return memoryview(self.getvalue())


def _open_header(file_bytes: bytes) -> ImageFile.ImageFile:
    """Open `file_bytes` like `Image.open`, but only with the decoders in `_FORMAT_LIMITS`."""
    Image.preinit()  # registers BMP, GIF and PNG; `init` would import forty more plugins
    for format_name in sorted(_FORMAT_LIMITS):  # AVIF before HEIF: they share a container
        image_factory, accepts_prefix = Image.OPEN[format_name]
        if accepts_prefix and accepts_prefix(file_bytes[:16]):
            with (
                _suspend_jpeg_pixel_limit(format_name),
                suppress(SyntaxError, IndexError, TypeError, struct.error),
            ):
                return image_factory(_SharedBytesIO(file_bytes), "")
    if file_bytes.startswith(tuple(TiffImagePlugin.PREFIXES)):
        raise InputError(
            "This TIFF is damaged, or holds samples that cannot be read: colour or 64-bit floats, "
            "or more bands than a photo has. Save it with 8 or 16 bits a channel, or as grey "
            "float32."
        )
    if not file_bytes:
        raise InputError("This file is empty.")
    header_bytes = file_bytes[:1024].lower()
    descriptions_by_signature = {
        b"%pdf": "a PDF",
        b"<html": "a web page",
        b"<svg": "an SVG drawing",
    }
    description = next(
        (
            description
            for signature, description in descriptions_by_signature.items()
            if signature in header_bytes
        ),
        "damaged, or no picture",
    )
    raise InputError(f"This file is {description}. Save the picture as {_FORMAT_NAMES_TEXT}.")


@contextmanager
def _suspend_jpeg_pixel_limit(format_name: str) -> Iterator[None]:
    """Disable Pillow's process-wide pixel limit in the block, if `format_name` is JPEG."""
    with _PIXEL_LIMIT_LOCK:
        original_limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = None if format_name == "JPEG" else original_limit
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = original_limit


def _get_format_name(image: Image.Image) -> str:
    return "JPEG" if image.format == "MPO" else str(image.format)


def is_baseline_jpeg(image: ImageFile.ImageFile) -> bool:
    """Return whether the newly opened `image` is a single-scan JPEG. Others are fully buffered."""
    if _get_format_name(image) != "JPEG" or image.info.get("progressive"):
        return False
    assert isinstance(image.fp, io.BytesIO)
    # Parsing stops after the first scan header. `image.fp` is rewound if the file has MPF previews.
    stream = io.BytesIO(image.fp.getvalue())
    with _suspend_jpeg_pixel_limit("JPEG"):
        JpegImagePlugin.JpegImageFile(stream)
    stream.seek(-8 - 2 * len(image.getbands()), io.SEEK_CUR)  # a scan header with all channels
    return stream.read(2) == b"\xff\xda"


def _validate_size(image: ImageFile.ImageFile) -> None:
    format_name = (
        "progressive or multi-scan JPEG"
        if _get_format_name(image) == "JPEG"
        else _get_format_name(image)
    )
    max_megapixels = _FORMAT_LIMITS[_get_format_name(image)][0]
    if is_baseline_jpeg(image):
        format_name, max_megapixels = "JPEG", MAX_BASELINE_JPEG_MEGAPIXELS
    if max(image.size) > MAX_FILE_SIDE_PIXELS:
        raise InputError(
            f"This picture is {max(image.size):,} pixels long. "
            f"The limit is {MAX_FILE_SIDE_PIXELS:,}."
        )
    if image.width * image.height > max_megapixels * 1e6:
        raise InputError(
            f"This picture is {image.width}×{image.height}, "
            f"{image.width * image.height / 1e6:,.1f} megapixels. "
            f"The limit for {format_name} is {max_megapixels} megapixels."
        )
