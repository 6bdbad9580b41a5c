"""Which token each element of a recorded tensor belongs to, found by perturbing tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from vitcore.pytorch.checking.graph import is_close
from vitcore.pytorch.probing.replay import Storages
from vitcore.pytorch.recording import RecordedCall


@dataclass(frozen=True)
class Layout:
    """A storage of shape (-1, token_count, token_stride)."""

    token_count: int
    token_stride: int

    def to_rows(self, storage: Any) -> Any:
        """Return `storage` as (tokens, features)."""
        return storage.view(-1, self.token_count, self.token_stride).transpose(0, 1).flatten(1)

    def to_storage(self, rows: Any) -> Any:
        """Return a new storage with `rows`: a view of it must start at offset 0."""
        groups = rows.reshape(self.token_count, -1, self.token_stride)
        return groups.transpose(0, 1).flatten().clone()


class TokenLayouts:
    """The layouts of the calls that `run` replays.

    `run(is_nan)` gives every token the same values, or NaN where `is_nan`. `token_groups` are the
    index sets of tokens that a tensor may hold.
    """

    def __init__(
        self, run: Callable[[Any], Storages], token_count: int, token_groups: Sequence[Any] = ()
    ) -> None:
        subset = torch.randperm(token_count) % 2 == 0
        self.storages = run(torch.zeros_like(subset))
        self._runs = [(is_nan, run(is_nan)) for is_nan in (subset, ~subset)]
        self._token_groups = token_groups or [torch.arange(token_count)]
        self._layouts: dict[RecordedCall, Layout | None] = {}

    def find_layout(self, call: RecordedCall) -> Layout | None:
        """Return the layout of `call`, or None unless each element depends on one token."""
        if call not in self._layouts:
            size = len(self.storages[call])
            candidates = (
                (Layout(len(group), stride), group)
                for group in self._token_groups
                if size % len(group) == 0
                for stride in range(size // len(group), 0, -1)
                if size // len(group) % stride == 0
            )
            masks = [self._find_changes(storages[call], call) for _, storages in self._runs]
            self._layouts[call] = next(
                (
                    layout
                    for layout, group in candidates
                    if all(
                        torch.equal(layout.to_rows(mask).any(1), is_nan[group])
                        for mask, (is_nan, _) in zip(masks, self._runs)
                    )
                ),
                None,
            )
        return self._layouts[call]

    def _find_changes(self, storage: Any, call: RecordedCall) -> Any:
        return ~((storage.float() - self.storages[call].float()).abs() < 1e-3)

    def is_tokenwise(self, select: Callable[[Storages], Any]) -> bool:
        """Return True if row i of the selected (heads, n, d) tensor depends only on token i."""
        return all(
            torch.equal(select(storages).isnan().any(2).any(0), is_nan)
            for is_nan, storages in self._runs
        )

    def is_position_independent(self, call: RecordedCall) -> bool:
        layout = self.find_layout(call)
        return bool(layout and has_equal_rows(layout.to_rows(self.storages[call])))


def has_equal_rows(tensor: Any) -> bool:
    return is_close(tensor, tensor[..., :1, :].expand_as(tensor))


def make_identical_rows(feature_count: int, is_nan: Any, seed: int) -> Any:
    """Return (tokens, `feature_count`) copies of one random row, with NaN where `is_nan`."""
    generator = torch.Generator(is_nan.device).manual_seed(seed)
    return torch.where(is_nan[:, None], torch.nan, torch.randn(feature_count, generator=generator))
