"""Streams: rings of frames from a producer's memory to a consumer's."""

from __future__ import annotations

import errno
import weakref
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, Unpack

from . import _native
from ._calls import Call, Options, as_is
from ._context import Closable
from ._copies import copy_list_async
from ._devices import Device
from ._errors import Error, error_for
from ._ops import Event, Op, Result, wait_slices, when_readable
from ._peers import Peer, Server
from ._regions import Native, Path, Place, Region, region_settings
from ._tensors import Range


class Frames(NamedTuple):
    """How to allocate one end's frames, with the options of alloc()."""

    device: str | Device
    traits: Iterable[str] = ()
    native: Native | None = None
    xclbin: Path | None = None
    bank: int = 0


Home: TypeAlias = Place
"""Where an end's frames are: a device, Frames, a list of a place for each, or one that has all."""


@dataclass(frozen=True, slots=True)
class StreamInfo:
    """A stream so far, as anydma_stream_info_t. Latencies are in seconds."""

    frame_size: int
    frame_count: int
    drop_oldest: bool
    committed: int
    arrived: int
    failed: int
    dropped: int
    consumed: int
    bytes: int
    latency_median: float
    latency_p99: float
    latency_max: float
    route: tuple[str, ...]
    direct: bool


class Frame(Range):
    """A frame's bytes at one end. Views of it must not be used once it has been handed on.

    At the end of a `with` block a producer's is committed, unless there was an exception, and a
    consumer's is given back.
    """

    ready: Op[Result] | None = None
    """For a frame that was taken early: succeeds when it has arrived."""

    def __init__(self, end: End, taken: _native._Frame) -> None:
        self._end = end
        self._raw, self.index, self.sequence, size, self.tag, offset = taken[:6]
        self.handle, self.handle_offset = taken[6:8]
        self._loan = weakref.WeakSet[Region]()
        region = end._region_of(self.index, self._raw)._share()
        self._place(region._lend(self._loan), offset, size, "U8", (size,))
        if taken[8]:
            # A follower, which keeps the library's op until its end and can be awaited.
            self.ready = copy_list_async([], after=Op(taken[8], end.context, as_is))

    def commit(
        self,
        length: int | None = None,
        tag: int | None = None,
        *,
        after: Op[Any] | None = None,
        event: Event | None = None,
    ) -> None:
        """Sends the first `length` bytes, once `after` has succeeded and `event` has happened."""
        self.sequence = _native.stream_commit(
            self._end._handle,
            self._own(),
            self.nbytes if length is None else length,
            self.tag if tag is None else tag,
            self._sequel(after, event),
        )
        self._recall()

    def give_back(self, *, after: Op[Any] | None = None, event: Event | None = None) -> None:
        """Frees it, once `after` has ended and `event` has happened. A producer's is not sent."""
        if not self._end.closed:
            _native.stream_return(self._end._handle, self._own(), self._sequel(after, event))
        self._recall()

    def _sequel(
        self, after: Op[Any] | None, event: Event | None
    ) -> tuple[_native.Handle | None, Event | None]:
        """Without an event, a frame in a tensor comes after the work that is queued on that."""
        fences = self._end._fences
        fence = fences[self.index % len(fences)] if fences and not event else None
        if fence and (queue := fence()) is not None:
            event = Event(stream=queue)
        return after._handle if after else None, event

    def _own(self) -> bytes:
        # Its place in the ring may have been taken again since.
        if self._region.closed:
            raise error_for(errno.EINVAL, "the frame has been committed or given back")
        return self._raw

    def _recall(self) -> None:
        for region in list(self._loan):
            region.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if self._region.closed:
            return
        if self._end._produces and not kind:
            self.commit()
        else:
            self.give_back()


class End(Closable):
    """What the two ends of a stream share."""

    _produces: ClassVar[bool]

    def __init__(self, handle: _native.Handle, call: Call, home: Home) -> None:
        self._held = handle
        self.context = call.context
        self._fences = [call.span(place).region._fence for place in _places(home)]
        self._regions: dict[int, Region] = {}
        self.context._dependents.add(self)

    @classmethod
    def offer(
        cls,
        server: Server,
        name: str,
        home: Home,
        frame_size: int,
        frame_count: int = 0,
        *,
        drop_oldest: bool = False,
        trust_fabric: bool = False,
        **options: Unpack[Options],
    ) -> Self:
        """Makes this end, and offers the other under `name` to the first peer that opens it."""
        with Call(options, server) as call:
            shape = frame_size, frame_count, drop_oldest, trust_fabric
            handle = _native.stream_offer(server._handle, name, cls._plan(call, shape, home))
            return cls(handle, call, home)

    @classmethod
    def open(
        cls,
        peer: Peer,
        name: str,
        home: Home,
        *,
        drop_oldest: bool = False,
        **options: Unpack[Options],
    ) -> Self:
        """Makes this end of a stream whose other end has been offered."""
        with Call(options, peer) as call:
            shape = 0, 0, drop_oldest, False
            handle = _native.stream_open(peer._handle, name, cls._plan(call, shape, home))
            return cls(handle, call, home)

    @classmethod
    def _plan(
        cls, call: Call, shape: tuple[int, int, bool, bool], home: Home
    ) -> _native._StreamPlan:
        ends = (_frames(call, home), None) if cls._produces else (None, _frames(call, home))
        return *shape, *ends, call.opts(ordered=False)

    def take(self, timeout: float | None = None, *, early: bool = False) -> Frame | None:
        """A free frame for a producer, the next one for a consumer, or None after `timeout`.

        With `early` a consumer gets it before it has arrived; see Frame.ready. It fails with
        ENODATA at the end of the stream, and with EBADMSG for one frame that was lost.
        """
        for slice_ms in wait_slices(timeout):
            if taken := _native.stream_take(self._handle, slice_ms, early):
                return Frame(self, taken)
        return None

    async def take_async(self) -> Frame:
        return await when_readable(self.fileno(), lambda: self.take(0))

    def finish(self, timeout: float | None = None) -> None:
        """Takes and commits no more. A producer waits until all its frames have arrived."""
        if not any(_native.stream_finish(self._handle, ms) for ms in wait_slices(timeout)):
            raise TimeoutError(errno.EINPROGRESS, f"frames are still under way after {timeout} s")

    def info(self) -> StreamInfo:
        return StreamInfo(*_native.stream_info(self._handle)[1])

    def fileno(self) -> int:
        """A descriptor that is readable while take() would not wait. Do not read or close it."""
        return _native.stream_info(self._handle)[0]

    def close(self) -> None:
        """Cancels what is on its way. Unless this end has finished, the other gets EPIPE."""
        self._regions, self._fences = {}, []
        super().close()

    def __exit__(self, *exception: object) -> None:
        try:
            if not exception[0] and not self.closed:
                self.finish()
        finally:
            self.close()

    def _region_of(self, index: int, frame: bytes) -> Region:
        region = self._regions.get(index)
        if region is None:
            region = Region(_native.frame_region(self._handle, frame), self.context)
            self._regions[index] = region
        return region


class Producer(End):
    """Takes free frames, fills them and commits them. Its `with` block ends with finish()."""

    _produces = True


class Consumer(End):
    """Takes frames in the order of committing. A loop over it gives each back after its turn."""

    _produces = False

    def __iter__(self) -> Iterator[Frame]:
        while True:
            try:
                frame = self.take()
            except Error as error:
                if error.errno == errno.ENODATA:
                    return
                raise
            assert frame
            with frame:
                yield frame

    async def __aiter__(self) -> AsyncIterator[Frame]:
        while True:
            try:
                frame = await self.take_async()
            except Error as error:
                if error.errno == errno.ENODATA:
                    return
                raise
            with frame:
                yield frame


def _places(home: Home) -> list[Place]:
    if isinstance(home, str | Device | Frames):
        return []
    return list(home) if isinstance(home, list | tuple) else [home]


def _frames(call: Call, home: Home) -> _native._Frames:
    if call._after:
        raise TypeError("a stream takes no `after`; give it to a frame's commit() or give_back()")
    if isinstance(home, str | Device):
        home = Frames(home)
    if isinstance(home, Frames):
        settings = region_settings(
            traits=home.traits, native=home.native, xclbin=home.xclbin, bank=home.bank
        )
        return str(home.device), settings, ()
    spans = [call.span(place) for place in _places(home)]
    if any(offset or size != region.size for region, offset, size in spans):
        raise ValueError("frames need whole regions or arrays, not tensors that are parts of one")
    return None, region_settings(), tuple(span.region._handle for span in spans)


def stream(
    producer: Home,
    consumer: Home,
    frame_size: int,
    frame_count: int = 0,
    *,
    drop_oldest: bool = False,
    **options: Unpack[Options],
) -> tuple[Producer, Consumer]:
    """Makes both ends of a stream. In a full ring the producer waits, or the oldest frame goes.

    The options are for each frame's copy. Between processes, see offer() and open() of the ends.
    """
    with Call(options, *_places(producer), *_places(consumer)) as call:
        shape = frame_size, frame_count, drop_oldest, False
        plan = *shape, _frames(call, producer), _frames(call, consumer), call.opts(ordered=False)
        first, second = _native.stream_create(call.context._handle, plan)
        return Producer(first, call, producer), Consumer(second, call, consumer)
