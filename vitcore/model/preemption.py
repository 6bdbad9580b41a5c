"""Cooperative preemption, with which a scheduler pauses or cancels a pass that is under way."""

from collections.abc import Callable
from contextvars import ContextVar

# `linear` calls it before each matrix product. It may block, or raise to end the pass.
preemption_hook: ContextVar[Callable[[], None]] = ContextVar(
    "preemption_hook", default=lambda: None
)
