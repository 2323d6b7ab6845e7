"""Holds a context's background ops until they end, so that what they use stays alive."""

from __future__ import annotations

import os
import select
import threading
from collections.abc import Callable
from typing import Protocol

# The thread stays this long with nothing to watch, so that a run of ops starts it once.
_LINGER_MS = 1000


class Watched(Protocol):
    def _settle(self, timeout_ms: int = 0) -> bool: ...
    def _drain(self) -> None: ...
    def cancel(self) -> None: ...
    def _failed(self) -> bool: ...


class Watcher:
    """A thread that sleeps on the completion descriptor, and runs only while there are ops."""

    def __init__(self, descriptor: Callable[[], int], take: Callable[[], list[int]]) -> None:
        self._descriptor = descriptor
        self._take = take
        self._ops: dict[int, Watched] = {}
        # Re-entrant, because a finaliser or a signal handler may post an op at any point.
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._alarm = -1

    def add(self, key: int, op: Watched) -> None:
        with self._lock:
            self._ops[key] = op
            if self._thread is None:
                self._start()
        # The thread may have taken its completion before it was listed.
        op._settle()

    def discard(self, key: int) -> None:
        self._ops.pop(key, None)

    def stop(self) -> bool:
        """Cancels the ops, and waits for them and for the thread. True if one was cut short."""
        ops = list(self._ops.values())
        # Newest first, or the end of one could start the next, such as a flush behind a writer.
        for op in reversed(ops):
            op.cancel()
        for op in ops:
            op._drain()
        with self._lock:
            thread = self._thread
            if thread:
                os.eventfd_write(self._alarm, 1)
        if thread and thread is not threading.current_thread():
            thread.join()
        return any(op._failed() for op in ops)

    def _start(self) -> None:
        # A copy of the descriptor, which is still ours if the context goes first.
        completions = os.dup(self._descriptor())
        self._alarm = -1
        try:
            self._alarm = os.eventfd(0)
            thread = threading.Thread(
                target=self._run, args=(completions, self._alarm), name="anydma", daemon=True
            )
            thread.start()
        except Exception:
            os.close(completions)
            if self._alarm >= 0:
                os.close(self._alarm)
            raise
        self._thread = thread

    def _run(self, completions: int, alarm: int) -> None:
        poller = select.poll()
        poller.register(completions, select.POLLIN)
        poller.register(alarm, select.POLLIN)
        while True:
            ready = [fd for fd, _ in poller.poll(_LINGER_MS)]
            self._settle_ended()
            if ready == [completions]:
                continue
            with self._lock:
                if alarm in ready or not self._ops:
                    self._thread = None
                    os.close(completions)
                    os.close(alarm)
                    return

    def _settle_ended(self) -> None:
        # A key may be a newer op's by now, which is harmless: settling only looks.
        for key in self._take():
            if op := self._ops.get(key):
                op._settle()
