"""Sequence parallelism: each thread applies the blocks to a shard, a range of the tokens.

Only attention mixes tokens, and it needs every key and value but only its own queries. So each
thread runs `encode` as written, with a tap that gathers the keys and values of all shards.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial, wraps
from itertools import pairwise
from typing import Protocol

import numpy as np

from vitcore.arrays import Array
from vitcore.model.rotary import slice_coordinates
from vitcore.model.taps import Tap, identity_tap
from vitcore.model.weights import Block
from vitcore.parallel import count_cores, run_concurrently

# Each shard reads every weight and makes every NumPy call, which holds the GIL as it starts.
MIN_SHARD_TOKEN_COUNT = 24
MIN_SHARD_MAC_COUNT = 1_000_000  # multiply-adds in one (D, D) projection
MAX_SHARD_COUNT = 16
_SHARED_STEPS = (".attention.key", ".attention.value")


class Encoder(Protocol):
    def __call__(
        self, z: Array, blocks: Sequence[Block], tap: Tap = ..., start: int = ...
    ) -> Array: ...


@dataclass(frozen=True)
class ShardedTap:
    """A tap that lets `encode` run in shards, because it replaces no step inside a block.

    `tap` receives every step outside the blocks as usual. Inside them, it receives only the steps
    that match `patterns`: whole, in order, one at a time, and on any thread.
    """

    tap: Tap
    patterns: Sequence[str]
    shard_count: int
    output_token_count: int | None  # the leading tokens that the last block computes; None for all

    def __call__(self, step_name: str, activation: Array) -> Array:
        return self.tap(step_name, activation)


def count_shards(image_count: int, token_count: int, width: int) -> int:
    """Return the number of shards for a batch of tokens, (`image_count`, n, D)."""
    max_shard_count = min(
        image_count * token_count // MIN_SHARD_TOKEN_COUNT,
        image_count * token_count * width**2 // MIN_SHARD_MAC_COUNT,
        token_count,
        MAX_SHARD_COUNT,
    )
    return min(max_shard_count, count_cores()) if max_shard_count > 1 else 1


def make_pruning_tap(layer: int, token_count: int | None, inner_tap: Tap = identity_tap) -> Tap:
    """Return a tap with which block `layer` computes only its first `token_count` output tokens."""
    pruned_steps = f"{layer}.attention.query", f"{layer}.attention.skip"

    def tap(step_name: str, activation: Array) -> Array:
        activation = inner_tap(step_name, activation)
        return activation[..., :token_count, :] if step_name in pruned_steps else activation

    return tap


class _StepExchange:
    """Reassembles steps from their shards. In every step of a block, axis −2 is the tokens."""

    def __init__(self, sharded_tap: ShardedTap) -> None:
        self.barrier = threading.Barrier(sharded_tap.shard_count)
        self._sharded_tap = sharded_tap
        self._lock = threading.Lock()
        self._shards_by_step: dict[str, dict[int, Array]] = {}
        self._shared_activation = np.empty(0)

    def exchange_step(self, shard_index: int, step_name: str, shard: Array) -> Array:
        """Contribute `shard`. Return it, or wait for the whole step if it is a key or a value."""
        is_shared = step_name.endswith(_SHARED_STEPS)
        is_observed = any(fnmatchcase(step_name, pattern) for pattern in self._sharded_tap.patterns)
        if not is_shared and not is_observed:
            return shard
        with self._lock:
            shards = self._shards_by_step.setdefault(step_name, {})
            shards[shard_index] = shard
            is_complete = len(shards) == self.barrier.parties
        # No later step is complete until this thread contributes to it, which orders the calls.
        if is_complete:
            del self._shards_by_step[step_name]
            activation = _concatenate_shards([shards.pop(index) for index in sorted(shards)])
            if is_observed:
                self._sharded_tap(step_name, activation)
            if is_shared:
                self._shared_activation = activation
        if not is_shared:
            return shard
        self.barrier.wait()
        return self._shared_activation


def _concatenate_shards(shards: list[Array]) -> Array:
    return shards[0] if len(shards) == 1 else np.concatenate(shards, axis=-2)


def shardable(encode: Encoder) -> Encoder:
    """Decorate `encode` so that it runs in shards when its tap is a `ShardedTap`."""

    @wraps(encode)
    def wrapper(
        z: Array, blocks: Sequence[Block], tap: Tap = identity_tap, start: int = 1
    ) -> Array:
        if not isinstance(tap, ShardedTap):
            return encode(z, blocks, tap, start)
        exchange, calls = _StepExchange(tap), list[Callable[[], Array]]()
        bounds = [index * z.shape[-2] // tap.shard_count for index in range(tap.shard_count + 1)]
        for shard_index, (first_index, end_index) in enumerate(pairwise(bounds)):
            shard_tap: Tap = partial(exchange.exchange_step, shard_index)
            if tap.output_token_count is not None:
                output_count = max(0, tap.output_token_count - first_index)
                shard_tap = make_pruning_tap(start + len(blocks) - 1, output_count, shard_tap)
            token_slice = slice(first_index, end_index)
            shard_blocks = [slice_coordinates(block, token_slice) for block in blocks]
            calls.append(partial(encode, z[..., token_slice, :], shard_blocks, shard_tap, start))
        if len(calls) == 1:
            return calls[0]()
        return _concatenate_shards(run_concurrently(calls, exchange.barrier.abort))

    return wrapper
