"""Parsers for lists of patch indices and swaps. Each entry is parsed or reported."""

import re
from dataclasses import dataclass, field
from itertools import batched, groupby, pairwise

_INDEX_PATTERN = "[0-9]{1,99}"
_ENTRY_PATTERN = r"[^\s,;，、()\[\]{}]+"
# "3 -5" is not a range: it may be a list with a negative number.
_RANGE_DASH_PATTERN = r"(?<=[0-9])(?:[-–—]|\s*[-–—]\s+)(?=[0-9])"
_SWAP_DASH_PATTERN = r"(?<=[0-9])\s*(?:[-–—:/↔]|and|to)\s*(?=[0-9])"


@dataclass(frozen=True)
class ParsedList[T]:
    values: list[T] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)  # rejected entry -> reason


def parse_ranges(list_text: str) -> ParsedList[range]:
    """Parse `list_text`, such as "3, 90-95", into ranges. Ends are inclusive and unbounded."""
    parsed_ranges = ParsedList[range]()
    for entry in _split_entries(list_text, _RANGE_DASH_PATTERN):
        if re.fullmatch(f"{_INDEX_PATTERN}(-{_INDEX_PATTERN})?", entry):
            bounds = [int(bound) for bound in entry.split("-")]
            parsed_ranges.values.append(range(min(bounds), max(bounds) + 1))
        else:
            parsed_ranges.errors[entry] = "is not a patch number, or a range such as 0-5"
    return parsed_ranges


def parse_patches(list_text: str, patch_count: int) -> ParsedList[int]:
    """Parse `list_text` into sorted, distinct indices below `patch_count`."""
    parsed_ranges = parse_ranges(list_text)
    indices, errors = set[int](), dict(parsed_ranges.errors)
    for index_range in parsed_ranges.values:
        indices.update(range(index_range.start, min(index_range.stop, patch_count)))
        if overflow_range := range(max(index_range.start, patch_count), index_range.stop):
            entry = (
                str(overflow_range[0])
                if overflow_range[0] == overflow_range[-1]
                else f"{overflow_range[0]}-{overflow_range[-1]}"
            )
            errors[entry] = f"is out of range: patches are numbered 0 to {patch_count - 1}"
    return ParsedList(sorted(indices), errors)


def remove_patches(list_text: str, removed_indices: set[int]) -> str:
    """Return `list_text` without `removed_indices`. Ranges are split; invalid entries are kept."""
    parsed_ranges, entries = parse_ranges(list_text), []
    for index_range in parsed_ranges.values:
        gap_indices = sorted(index for index in removed_indices if index in index_range)
        for before, after in pairwise([index_range.start - 1, *gap_indices, index_range.stop]):
            if (first := before + 1) <= (last := after - 1):
                entries.append(f"{first}-{last}" if first < last else str(first))
    return ", ".join(filter(None, [" ".join(entries), *parsed_ranges.errors]))


def parse_swaps(list_text: str, piece_count: int) -> ParsedList[tuple[int, int]]:
    """Parse pairs of indices below `piece_count`, each written as "0-5" or as "0 5"."""
    parsed_swaps = ParsedList[tuple[int, int]]()
    entries: list[str] = []
    for is_index, entry_group in groupby(_split_entries(list_text, _SWAP_DASH_PATTERN), _is_index):
        entries += map("-".join, batched(entry_group, 2 if is_index else 1, strict=False))
    for entry in entries:
        if _is_index(entry):
            parsed_swaps.errors[entry] = "has no second piece to swap with"
        elif not (match := re.fullmatch(f"({_INDEX_PATTERN})-({_INDEX_PATTERN})", entry)):
            parsed_swaps.errors[entry] = "is not a pair of piece numbers, such as 0-5"
        elif max(index_pair := (int(match[1]), int(match[2]))) >= piece_count:
            parsed_swaps.errors[entry] = (
                f"is out of range: pieces are numbered 0 to {piece_count - 1}"
            )
        else:
            parsed_swaps.values.append(index_pair)
    return parsed_swaps


def _split_entries(list_text: str, dash_pattern: str) -> list[str]:
    return re.findall(_ENTRY_PATTERN, re.sub(dash_pattern, "-", list_text))


def _is_index(entry: str) -> bool:
    return re.fullmatch(_INDEX_PATTERN, entry) is not None
