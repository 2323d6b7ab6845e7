"""Work that runs in the background, and its results."""

from __future__ import annotations

import contextlib
import errno
import math
import os
import threading
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar

from . import _native
from ._context import Context
from ._errors import error_for

if TYPE_CHECKING:
    from ._regions import Region

T = TypeVar("T")

# Python runs signal handlers only between calls, so a wait is cut into pieces of this length.
_SLICE_MS = 50


def wait_slices(timeout: float | None) -> Iterator[int]:
    """Milliseconds to wait for, one piece after another, until `timeout` seconds have passed."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while (left := deadline - time.monotonic()) > 0:
        yield math.ceil(min(_SLICE_MS, left * 1000))
    yield 0


async def when_readable(descriptor: int, attempt: Callable[[], T | None]) -> T:
    """Tries again whenever the descriptor is readable, until there is something."""
    if (found := attempt()) is not None:
        return found
    import asyncio  # here, as it takes longer to import than all of this package

    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    # A descriptor of its own, since a loop has only one reader for each.
    fd = os.dup(descriptor)
    try:
        loop.add_reader(fd, readable.set)
        while (found := attempt()) is None:
            readable.clear()
            # Nothing makes it readable when its owner is closed.
            timer = loop.call_later(1, readable.set)
            await readable.wait()
            timer.cancel()
        return found
    finally:
        loop.remove_reader(fd)
        os.close(fd)


@dataclass(frozen=True, slots=True)
class Result:
    """What an op has done, as anydma_result_t."""

    errno: int
    """0, EINPROGRESS, or why it failed."""
    native_code: int
    bytes: int
    total_bytes: int
    direct_bytes: int
    staged_bytes: int
    cached_bytes: int
    route: tuple[str, ...]
    direct: bool
    message: str
    """Why it failed, or else why it was not direct."""


def checked(result: Result, segments: list[int] | None = None) -> Result:
    if result.errno:
        error = error_for(result.errno, result.message)
        error.result, error.segments = result, segments
        raise error
    return result


class Event(NamedTuple):
    """A runtime's event or stream, as anydma_event_t. Handles are integers."""

    event: int = 0
    stream: int = 0
    value: int = 0


class Op(Generic[T]):
    """Work in the background. Wait for it, await it, or drop it: it keeps what it uses alive.

    As a `with` block it is waited for at the end, or cancelled and drained on an exception.
    """

    def __init__(
        self,
        handle: _native.Handle,
        context: Context,
        finish: Callable[[Result], T],
        segment_count: int = 0,
    ) -> None:
        self.context = context
        self._handle = handle
        self._key = _native.op_key(handle)
        self._finish = finish
        self._segment_count = segment_count
        self._ending = threading.RLock()
        self._final: Result | None = None
        self._value: list[T] = []
        self._callbacks: list[Callable[[], object]] = []

    @property
    def done(self) -> bool:
        """Whether it has ended, however it ended."""
        return self._settle()

    def result(self) -> Result:
        """Its result, or its progress if it is running. This neither waits nor raises."""
        return self._final or Result(*_native.op_result(self._handle))

    def segments(self) -> list[int]:
        """For each segment of a list: 0 if every byte arrived, or else an errno."""
        return _native.op_segments(self._handle, self._segment_count)

    def cancel(self) -> None:
        """Asks it to stop, and returns. It ends with success or ECANCELED."""
        _native.op_cancel(self._handle)

    def wait(self, timeout: float | None = None) -> T:
        """Waits for its end, and returns what it gives or raises its failure.

        After `timeout` seconds it raises a plain TimeoutError, and the op goes on. On Ctrl-C the op
        is cancelled, and has ended by the time KeyboardInterrupt is raised.
        """
        try:
            ended = any(self._settle(slice_ms) for slice_ms in wait_slices(timeout))
        except BaseException:
            self._drain()
            raise
        if not ended:
            raise TimeoutError(errno.EINPROGRESS, f"the op is still running after {timeout} s")
        return self._outcome()

    def signal(self, region: Region, event: Event) -> int:
        """Makes a native queue wait for the op, as anydma_op_signal(). Returns the event."""
        return _native.op_signal(self._handle, region._handle, event)

    def __await__(self) -> Generator[Any, None, T]:
        return self._await().__await__()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind:
            self._drain()
        else:
            self.wait()

    def __repr__(self) -> str:
        result = self.result()
        state = errno.errorcode.get(result.errno, "done")
        return f"<anydma.Op {state}, {result.bytes} of {result.total_bytes} bytes>"

    def _outcome(self) -> T:
        result = self.result()
        checked(result, self.segments() if result.errno and self._segment_count else None)
        if not self._value:
            self._value.append(self._finish(result))
        return self._value[0]

    def _settle(self, timeout_ms: int = 0) -> bool:
        """Whether it has ended. Any thread may be the first to see that, or several at once."""
        if self._final is None:
            if not _native.op_wait(self._handle, timeout_ms):
                return False
            # Letting go of the operands gives up the GIL, and nobody may say "done" meanwhile. In a
            # forked child, a thread that is gone may hold the lock.
            with self._ending if self.context._usable else contextlib.nullcontext():
                _native.op_drain(self._handle)
                self._final = self.result()
        self.context._watcher.discard(self._key)
        while True:
            try:
                callback = self._callbacks.pop()
            except IndexError:
                return True
            callback()

    def _failed(self) -> bool:
        return self.result().errno != 0

    def _drain(self) -> None:
        _native.op_drain(self._handle)
        self._settle()

    def _when_ended(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)
        self._settle()

    async def _await(self) -> T:
        import asyncio

        loop = asyncio.get_running_loop()
        ended = asyncio.Event()
        cancelled = None

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(ended.set)

        self._when_ended(wake)
        while self._final is None:
            try:
                await ended.wait()
            except asyncio.CancelledError as error:
                # The task's owner may reuse the memory next, so the op has to end first.
                cancelled = error
                self.cancel()
        if cancelled:
            raise cancelled
        return self._outcome()
