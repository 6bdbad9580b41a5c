"""The result type of the checks, and safe reading of uploaded .npy files."""

import html
import io
import math
import textwrap
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib import format as npy

from vitcore.arrays import Array
from vitcore.errors import InputError

MAX_NPY_VALUES = 2_000_000
MAX_NPY_MB = 16  # the size of MAX_NPY_VALUES float64 values


@dataclass(frozen=True)
class Finding:
    """A fault detected by a check."""

    fault: str  # a short, stable name
    cause: str
    fix: str = ""  # code or an instruction; empty if none is known
    location: str = ""  # the submodule or step; set only by `check_model`

    @property
    def description(self) -> str:
        """Return `cause`, prefixed with `fault` and `location` if there is a location."""
        return f"{self.fault}, in {self.location}: {self.cause}" if self.location else self.cause


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The result of a check. It is truthy only if its `status` is "passed"."""

    findings: tuple[Finding, ...] = ()
    overview: str = ""  # text before the findings
    notes: tuple[str, ...] = ()  # text after the findings
    differences: tuple[str, ...] = ()  # valid design choices that differ from the paper
    unchecked: tuple[str, ...] = ()  # checks that apply but could not run

    @classmethod
    def from_fault(cls, fault: str, cause: str, fix: str = "") -> Diagnosis:
        return cls((Finding(fault, cause, fix),))

    @property
    def faults(self) -> tuple[str, ...]:
        """Return the distinct fault names of `findings`, in order."""
        return tuple(dict.fromkeys(finding.fault for finding in self.findings))

    @property
    def status(self) -> Literal["passed", "failed", "inconclusive"]:
        if self.findings:
            return "failed"
        return "inconclusive" if self.unchecked else "passed"

    @property
    def ok(self) -> bool:
        return self.status == "passed"

    @property
    def summary(self) -> str:
        """Return all fields as plain text, one paragraph per line."""
        paragraphs = self.list_paragraphs()
        return "\n".join(
            f"{paragraph_text} Fix: {fix}" if fix else paragraph_text
            for paragraph_text, fix in paragraphs
        )

    def list_paragraphs(self) -> list[tuple[str, str]]:
        """Return (text, fix) for each paragraph in display order. Only a finding has a fix."""
        paragraphs = [(self.overview, "")]
        paragraphs += [(finding.description, finding.fix) for finding in self.findings]
        paragraphs += [(note, "") for note in self.notes]
        for heading, descriptions in [
            ("Unlike the paper, but no fault", self.differences),
            ("Not checked", self.unchecked),
        ]:
            if descriptions:
                paragraphs.append((f"{heading}: {'; '.join(descriptions)}.", ""))
        return [(paragraph_text, fix) for paragraph_text, fix in paragraphs if paragraph_text]

    def __bool__(self) -> bool:
        """Return `ok`, so that `assert check_patchify(...)` fails unless the check passed."""
        return self.ok

    @property
    def headline(self) -> str:
        return f"Found: {', '.join(self.faults)}." if self.faults else f"{self.status.title()}."

    def __str__(self) -> str:
        lines = [self.headline]
        for paragraph_text, fix in self.list_paragraphs():
            lines += textwrap.wrap(
                paragraph_text, 100, initial_indent="  ", subsequent_indent="    "
            )
            if fix:
                lines.append(f"    Fix: {fix}")  # not wrapped, so that code can be copied
        return "\n".join(lines)

    def __repr__(self) -> str:
        """Return one line with the faults first, because pytest truncates the middle."""
        return f"<{self.headline} {' '.join(self.summary.split())}>"

    def _repr_html_(self) -> str:
        list_items_html = ""
        for paragraph_text, fix in self.list_paragraphs():
            fix_html = f"<br>Fix: <code>{html.escape(fix)}</code>" if fix else ""
            list_items_html += f"<li>{html.escape(paragraph_text)}{fix_html}</li>"
        return f"<b>{html.escape(self.headline)}</b><ul>{list_items_html}</ul>"


def read_npy(npy_bytes: bytes) -> Array:
    """Return the numeric array in `npy_bytes`. Validates the header first, and never unpickles."""
    buffer = io.BytesIO(npy_bytes)
    try:
        is_version_1 = npy.read_magic(buffer) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, _, dtype = read_header(buffer)
    except Exception as error:  # parsing the header raises many exception types
        raise InputError(
            'This is not a .npy file. Save the array with np.save("out.npy", array).'
        ) from error
    if dtype.kind not in "fiu":
        raise InputError("This file holds objects or text. Save one plain array of numbers.")
    if math.prod(shape) > MAX_NPY_VALUES:
        raise InputError(
            f"This array has {math.prod(shape):,} numbers. The limit is {MAX_NPY_VALUES:,}: "
            "save one image, not a large batch."
        )
    try:
        return np.load(io.BytesIO(npy_bytes), allow_pickle=False)
    except (ValueError, OverflowError) as error:
        raise InputError("This .npy file is cut off or damaged. Save it again.") from error


def to_npy(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()
