"""Binary serialization of figures for the JavaScript renderer."""

import hashlib
import io
import json
from collections.abc import Set
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from vitcore.arrays import Array


@dataclass(init=False)
class Bitmap:
    """An encoded uint8 RGB image: raw if `is_lossless` or a side is at most 64 px, else JPEG."""

    encoding: str
    shape: tuple[int, ...]
    data: bytes

    def __init__(self, pixels: Array, is_lossless: bool = False) -> None:
        self.encoding = "rgb" if is_lossless or min(pixels.shape[:2]) <= 64 else "jpeg"
        self.shape = pixels.shape
        self.data = _encode_jpeg(pixels) if self.encoding == "jpeg" else pixels.tobytes()

    @classmethod
    def from_jpeg(cls, jpeg_bytes: bytes) -> Bitmap:
        """Return a bitmap of the RGB JPEG `jpeg_bytes`, without decoding it."""
        bitmap = cls.__new__(cls)
        width, height = Image.open(io.BytesIO(jpeg_bytes)).size
        bitmap.encoding, bitmap.shape, bitmap.data = "jpeg", (height, width, 3), jpeg_bytes
        return bitmap

    @property
    def pixels(self) -> Array:
        if self.encoding == "jpeg":
            return np.asarray(Image.open(io.BytesIO(self.data)))
        return np.frombuffer(self.data, np.uint8).reshape(self.shape)


def serialize_payload(content: object) -> bytes:
    """Return `content` as a 4-byte little-endian header length, a JSON header and binary data.

    The header references arrays by offset and length. Identical arrays are stored once.
    """
    return serialize_delta(content, frozenset())[0]


def serialize_delta(content: object, known_digests: Set[str]) -> tuple[bytes, set[str]]:
    """Return the payload of `content`, and the digests of all the arrays that it references.

    The payload omits the data of the arrays in `known_digests`, which the receiver already has.
    """
    binary_data = bytearray()
    references: dict[tuple[str, tuple[int, ...], bytes], dict[str, Any]] = {}

    def store_array(encoding: str, shape: tuple[int, ...], array_bytes: bytes) -> dict[str, Any]:
        if reference := references.get((encoding, shape, array_bytes)):
            return reference
        hasher = hashlib.sha256(f"{encoding}{shape}".encode())
        hasher.update(array_bytes)
        reference = {"$": encoding, "shape": shape, "digest": hasher.digest()[:10].hex()}
        if reference["digest"] not in known_digests:
            reference["span"] = len(binary_data), len(array_bytes)
            binary_data.extend(array_bytes)
        references[encoding, shape, array_bytes] = reference
        return reference

    def encode_value(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray):
            return store_array(value.dtype.name, value.shape, value.tobytes())
        if isinstance(value, Bitmap):
            return store_array(value.encoding, value.shape, value.data)
        return {"kind": type(value).__name__, **vars(value)}

    header = json.dumps(content, default=encode_value, separators=(",", ":")).encode()
    digests = {reference["digest"] for reference in references.values()}
    return len(header).to_bytes(4, "little") + header + binary_data, digests


def _encode_jpeg(pixels: Array) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=90, subsampling=0)
    return buffer.getvalue()
