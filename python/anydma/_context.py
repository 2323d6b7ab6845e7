"""Contexts, the default one, and the base of all that belongs to one."""

from __future__ import annotations

import atexit
import contextlib
import errno
import os
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from . import _native
from ._errors import error_for
from ._watcher import Watcher


class Closable:
    """Holds a native handle until close(), the end of a `with` block, or its last reference.

    The C object goes with the handle's last reference. So code in this package passes `_handle`
    straight to a call and never keeps it in a variable, where a traceback would hold on to it.
    """

    _held: _native.Handle | None = None
    _closed_errno = errno.EBADF

    @property
    def _handle(self) -> _native.Handle:
        handle = self._held
        if handle is None:
            name = type(self).__name__.lower()
            raise error_for(self._closed_errno, f"the {name} has been closed")
        return handle

    @property
    def closed(self) -> bool:
        return self._held is None

    def close(self) -> None:
        self._held = None

    def _ops_cut_short(self) -> None:
        """Tells a dependent of a context that stopping it has cancelled some of its ops."""

    def _close_when_dropped(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        """For __del__(), which runs while the context is still there."""
        try:
            if not self.closed and not exiting():
                self.close()
        finally:
            self._held = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@dataclass(frozen=True, slots=True)
class Stats:
    """Totals since the context was made, as anydma_stats_t."""

    ops: int
    chunks: int
    direct_bytes: int
    staged_bytes: int
    cached_bytes: int
    staging_bytes: int
    staging_peak_bytes: int
    registered_bytes: int


class Context(Closable):
    """Threads, staging memory and runtimes. Calls that are given none use default_context()."""

    _closed_errno = errno.ESHUTDOWN
    _stopping = False
    # Stopping has cut short what was writing to a buffer, which must not reach its origin now.
    _spoiled = False

    def __init__(
        self,
        *,
        staging_bytes: int = 0,
        queue_depth: int = 0,
        max_open_files: int = 0,
        io_uring: bool = True,
        costs: str | None = None,
        emu: str | None = None,
    ) -> None:
        self._held = _native.context_open(
            staging_bytes, queue_depth, max_open_files, io_uring, costs, emu
        )
        self._pid = os.getpid()
        self._dependents: weakref.WeakSet[Closable] = weakref.WeakSet()
        self._watcher = _watcher_for(weakref.ref(self))
        self._torch_devices: dict[tuple[str, int], str] = {}
        _contexts.add(self)

    @property
    def _usable(self) -> bool:
        return self._held is not None and self._pid == os.getpid()

    def stats(self) -> Stats:
        return Stats(*_native.context_stats(self._handle))

    def close(self) -> None:
        """Cancels its ops and waits for them. Regions and tensors keep their memory."""
        with contextlib.ExitStack() as closing:
            closing.callback(super().close)
            if self._usable:
                for dependent in list(self._dependents):
                    closing.callback(dependent.close)
                self._stop()

    def _stop(self) -> None:
        self._stopping = True
        try:
            if self._watcher.stop():
                for dependent in list(self._dependents):
                    dependent._ops_cut_short()
        finally:
            self._stopping = False


def _watcher_for(reference: weakref.ref[Context]) -> Watcher:
    def descriptor() -> int:
        context = reference()
        assert context
        return _native.completion_fd(context._handle)

    def take() -> list[int]:
        context = reference()
        handle = context._held if context else None
        return _native.completions_take(handle) if handle else []

    return Watcher(descriptor, take)


_contexts: weakref.WeakSet[Context] = weakref.WeakSet()
_default: Context | None = None
_default_lock = threading.RLock()


def default_context() -> Context:
    """The context that is made on first need, and again after close() or in a forked child."""
    global _default
    with _default_lock:
        if _default is None or not _default._usable:
            _default = Context()
        return _default


def _after_fork() -> None:
    global _default_lock
    _default_lock = threading.RLock()


@atexit.register
def _stop_all() -> None:
    # The contexts stay open, for exit handlers that run after this one, unless that is unsafe.
    with contextlib.ExitStack() as closing:
        for context in list(_contexts):
            if context._usable:
                context._stop()
                if context._spoiled:
                    closing.callback(context.close)


os.register_at_fork(after_in_child=_after_fork)
