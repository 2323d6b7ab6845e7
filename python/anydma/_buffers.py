"""Buffers that live on several devices, and uses of them."""

from __future__ import annotations

import errno
import weakref
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, Unpack

from . import _native
from ._calls import Call, Options, Post, as_is, choice
from ._context import Closable, Context
from ._devices import Device
from ._errors import error_for
from ._ops import Event, Op, Result
from ._regions import Native, Place, Region, region_settings, rest
from ._tensors import Range

Mode = Literal["read", "write", "overwrite"]
Policy = Literal["adaptive", "stay", "migrate", "resident"]

_MODES = {"read": 1, "write": 2, "overwrite": 3}
_POLICIES = {"adaptive": 0, "stay": 1, "migrate": 2, "resident": 3}


def _length(size: int, offset: int, length: int | None) -> int:
    # To the library a length of 0 is all the rest.
    if length == 0:
        raise ValueError("a range of a buffer cannot be empty")
    return rest(size, offset, length)


@dataclass(frozen=True, slots=True)
class BufferStats:
    """A buffer's figures on one device or on all, as anydma_buffer_stats_t."""

    accesses: int
    remote_accesses: int
    remote_bytes: int
    migrations: int
    bytes_in: int
    bytes_out: int
    evictions: int
    spilled_bytes: int
    allocated_bytes: int
    valid_bytes: int
    budget_bytes: int
    budget_used_bytes: int


class Buffer(Closable):
    """Bytes that any of a set of devices can use. use() brings the chunks that are stale there."""

    _cut_short = False

    def __init__(
        self,
        size: int,
        devices: Iterable[str | Device],
        *,
        data: Place | None = None,
        origin: Place | None = None,
        origin_offset: int = 0,
        adopt: bool = False,
        policy: Policy = "adaptive",
        chunk_size: int = 0,
        preferred: str | Device | None = None,
        native: Mapping[str, Native] | None = None,
        traits: Mapping[str, Iterable[str]] | None = None,
        context: Context | None = None,
    ) -> None:
        """`data` is host memory, and is copied now. `origin` is any place, and is read as needed.

        With `adopt`, the origin is written back by flush() and close(). `native` and `traits` say
        how to allocate on each device.
        """
        self.size = size
        self._adopted = adopt
        # A token for each open use. Weak references would be gone when a cycle is collected.
        self._uses: set[object] = set()
        self._writers: set[object] = set()
        names = [str(devices)] if isinstance(devices, str | Device) else list(map(str, devices))
        native, traits = native or {}, traits or {}
        if strangers := (native.keys() | traits.keys()) - set(names):
            raise ValueError(f"{min(strangers)!r} is not one of the buffer's devices")
        members = tuple(
            (name, region_settings(native=native.get(name), traits=traits.get(name, ())))
            for name in names
        )
        with Call({"context": context}, origin) as call:
            self.context = call.context
            address = 0 if data is None else self._data_address(call, data)
            source = None if origin is None else call.part(origin, origin_offset, size)
            call.await_owners()
            self._held = _native.buffer_create(
                self.context._handle,
                size,
                members,
                choice("policy", policy, _POLICIES),
                chunk_size,
                None if preferred is None else str(preferred),
                address,
                source[0]._handle if source else None,
                source[1] if source else 0,
                adopt,
            )
        if adopt:
            self.context._dependents.add(self)

    def _data_address(self, call: Call, data: Place) -> int:
        region, start, room = call.span(data)
        if not region._host_address:
            raise ValueError(f"`data` is on {region.device}, not in host memory; make it `origin`")
        if room < self.size:
            raise error_for(errno.ERANGE, f"`data` has {room} bytes of the buffer's {self.size}")
        return region._host_address + start

    def use(
        self,
        device: str | Device,
        mode: Mode = "read",
        offset: int = 0,
        length: int | None = None,
        **options: Unpack[Options],
    ) -> Use:
        """anydma.use() for one range of this buffer."""
        return use(device, [Access(self, mode, offset, length)], **options)

    def prefetch(
        self,
        device: str | Device,
        offset: int = 0,
        length: int | None = None,
        **options: Unpack[Options],
    ) -> Op[Result]:
        """Starts to copy a range to `device`, as a hint."""
        length = _length(self.size, offset, length)
        return Call(options, self).start(
            lambda opts: _native.buffer_prefetch(self._handle, str(device), offset, length, opts),
            as_is,
        )

    def flush(self, **options: Unpack[Options]) -> Result:
        """Brings an adopted origin up to date with the uses begun so far."""
        return Call(options, self).run(self._flusher(), as_is)

    def flush_async(self, **options: Unpack[Options]) -> Op[Result]:
        return Call(options, self).start(self._flusher(), as_is)

    def _flusher(self) -> Post:
        return lambda opts: _native.buffer_flush(self._handle, opts)

    def stats(self, device: str | Device | None = None) -> BufferStats:
        name = None if device is None else str(device)
        return BufferStats(*_native.buffer_stats(self._handle, name))

    def close(self) -> None:
        """Writes an adopted origin back, and gives up the buffer. If that fails it stays open."""
        if self._adopted and not self.closed and self.context._usable:
            if self._cut_short:
                raise error_for(
                    errno.ECANCELED,
                    "the buffer was not written back, as its context was closed while a use was "
                    "still writing it; flush() waits for that",
                )
            if self._uses:
                raise error_for(
                    errno.EBUSY, "end the buffer's uses, so that it can be written back"
                )
            self.flush()
        super().close()

    def __del__(self) -> None:
        # An open use holds the library's buffer, which is written back when that ends.
        if not self.closed and self._uses:
            self._held = None
        self._close_when_dropped()

    def _ops_cut_short(self) -> None:
        # Any of them may have been filling a range that is still open for writing.
        if self._writers:
            self._cut_short = self.context._spoiled = True

    def _note_writer(self, op: Op[Any]) -> None:
        context, reference = self.context, weakref.ref(self)

        def ended() -> None:
            if context._stopping and op.result().errno and (buffer := reference()):
                buffer._cut_short = context._spoiled = True

        op._when_ended(ended)


class Access(NamedTuple):
    """A range that a kernel will touch. "write" keeps what is not written, "overwrite" does not."""

    buffer: Buffer
    mode: Mode = "read"
    offset: int = 0
    length: int | None = None
    traffic: int = 0
    """A hint: how many bytes the kernel will load and store there."""


class Use(Closable):
    """One device's hold on ranges of buffers. It is a sequence of them, in the accesses' order."""

    ready: Op[Result]
    """Succeeds when the ranges may be touched."""

    def __init__(self, device: str, accesses: list[Access], flags: tuple[bool, bool], call: Call):
        self.context = call.context
        self._ranges: list[Range] = []
        self._loan = weakref.WeakSet[Region]()
        self._token = object()
        self._listed_in = [each.buffer._uses for each in accesses]
        self._listed_in += [each.buffer._writers for each in accesses if each.mode != "read"]
        self._written = weakref.WeakSet(
            each.buffer for each in accesses if each.mode != "read" and each.buffer._adopted
        )
        self.ready = call.start(lambda opts: self._begin(device, accesses, flags, opts), as_is)
        for uses in self._listed_in:
            uses.add(self._token)

    def _begin(
        self, device: str, accesses: list[Access], flags: tuple[bool, bool], opts: _native._Opts
    ) -> _native.Handle:
        sizes = [_length(each.buffer.size, each.offset, each.length) for each in accesses]
        rows = tuple(
            (
                each.buffer._handle,
                each.offset,
                size,
                choice("mode", each.mode, _MODES),
                each.traffic,
            )
            for each, size in zip(accesses, sizes, strict=True)
        )
        op, (self._held, places) = _native.use_begin(rows, device, *flags, opts)
        for access, size, (handle, offset, _, *native) in zip(accesses, sizes, places, strict=True):
            region = Region(handle, self.context)
            region._read_only |= access.mode == "read"
            placed = Range.__new__(Range)
            placed._place(region._lend(self._loan), offset, size, "U8", (size,))
            placed.handle, placed.handle_offset = native
            self._ranges.append(placed)
        return op

    def signal(self, event: Event) -> int:
        """Makes a queue of the use's device wait for `ready`, as anydma_use_signal()."""
        return _native.use_signal(self._handle, self.ready._handle, event)

    def end(self, after: Op[Any] | None = None, event: Event | None = None) -> None:
        """The use is over once `after` has ended and `event` has happened.

        This does not wait, unless it lets go of a buffer with an origin that has been dropped.
        """
        if not self.closed:
            _native.use_end(self._handle, (after._handle if after else None, event))
            for uses in self._listed_in:
                uses.discard(self._token)
            if after:
                for buffer in self._written:
                    buffer._note_writer(after)
        for region in list(self._loan):
            region.close()
        super().close()

    def __del__(self) -> None:
        self.end()

    def close(self) -> None:
        self.end()

    def __getitem__(self, index: int) -> Range:
        return self._ranges[index]

    def __iter__(self) -> Iterator[Range]:
        return iter(self._ranges)

    def __len__(self) -> int:
        return len(self._ranges)

    async def __aenter__(self) -> Self:
        try:
            await self.ready
        except BaseException:
            self.end()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.end()


def use_async(
    device: str | Device,
    accesses: Iterable[Access],
    *,
    local: bool = False,
    no_wait: bool = False,
    **options: Unpack[Options],
) -> Use:
    """use(), without waiting: see `ready`. `async with` awaits that."""
    listed = [Access(*access) for access in accesses]
    call = Call(options, *(access.buffer for access in listed))
    return Use(str(device), listed, (local, no_wait), call)


def use(
    device: str | Device,
    accesses: Iterable[Access],
    *,
    local: bool = False,
    no_wait: bool = False,
    **options: Unpack[Options],
) -> Use:
    """Begins a use by `device` of all the ranges together, and waits until they are there.

    Readers share, and uses that conflict go in the order of these calls.
    """
    begun = use_async(device, accesses, local=local, no_wait=no_wait, **options)
    try:
        begun.ready.wait()
    except BaseException:
        begun.end()
        raise
    return begun


def set_budget(
    device: str | Device, size: int, *, spill: Region | None = None, context: Context | None = None
) -> None:
    """Limits the memory that the context's buffers take on `device`. `spill` is a file's region."""
    context = Call({"context": context}, spill).context
    _native.buffer_budget(context._handle, str(device), size, spill._handle if spill else None)
