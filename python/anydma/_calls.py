"""What all the calls that post an op share: options, operands, and blocking or not."""

from __future__ import annotations

import errno
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, Self, TypedDict, TypeVar

from . import _native
from ._context import Context, default_context
from ._errors import error_for
from ._foreign import memory_of
from ._ops import Event, Op, Result
from ._regions import Place, Region, rest, wrap_memory
from ._views import Span, View

T = TypeVar("T")
Post = Callable[["_native._Opts"], _native.Handle]

_PRIORITIES = {"low": -1, "normal": 0, "high": 1}


class Options(TypedDict, total=False):
    """The keyword arguments of every call that moves bytes, as anydma_copy_opts_t."""

    direct_only: bool
    staged: bool
    durable: bool
    p2p_write: bool
    keep_going: bool
    priority: Literal["low", "normal", "high"]
    timeout: float | None
    """Seconds from now. Past it the op stops, drains, and fails with ETIMEDOUT."""
    after: Op[Any] | Iterable[Op[Any] | None] | None
    route: str | Sequence[str] | None
    context: Context | None
    """[that of the regions, or else the default one]"""


def milliseconds(seconds: float | None) -> int:
    """For a C field in which 0 means none or the default."""
    if seconds is None or seconds == math.inf:
        return 0
    if not seconds >= 0:
        raise ValueError(f"a time of {seconds} seconds is not 0 or more")
    return max(1, math.ceil(seconds * 1000))


def choice(what: str, name: str, choices: dict[str, int]) -> int:
    if name not in choices:
        raise ValueError(f"the {what} is {name!r}, and must be one of {', '.join(choices)}")
    return choices[name]


def as_is(result: Result) -> Result:
    return result


class Call:
    """One call's options and operands. Leaving its `with` block lets go of what it has wrapped."""

    def __init__(self, options: Options, *operands: object) -> None:
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        after = options.get("after") or ()
        self._options = options
        self._after = [op for op in ([after] if isinstance(after, Op) else after) if op is not None]
        if not all(isinstance(op, Op) for op in self._after):
            raise TypeError("`after` takes an op, or several")
        self.context = options.get("context") or _context_of(*operands, *self._after)
        # By id(), with the object itself so that the id stays its own.
        self._spans: dict[int, tuple[object, Span]] = {}
        self._wrapped: list[Region] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for region in self._wrapped:
            region.close()
        self._spans.clear()

    def span(self, place: Place, label: str | None = None) -> Span:
        """Where `place` is. The op will come after the work that its owner has queued on it."""
        if id(place) not in self._spans:
            self._spans[id(place)] = place, self._locate(place, label)
        return self._spans[id(place)][1]

    def length_of(self, place: Place, offset: int, length: int | None) -> int:
        """`length`, or else the rest of `place`."""
        span = self.span(place)
        if length is None and self._after and span.region is place and place._size is None:
            raise ValueError("give a length: the ops in `after` may change the size of the file")
        return rest(span.size, offset, length)

    def part(self, place: Place, offset: int, length: int) -> tuple[Region, int]:
        """Where a range of `place` is. The library checks regions, but a tensor is part of one."""
        region, start, size = self.span(place)
        if offset < 0:
            raise ValueError(f"an offset of {offset} is not 0 or more")
        if region is not place and offset + length > size:
            raise error_for(
                errno.ERANGE,
                f"{length} bytes at offset {offset} lie outside the {type(place).__name__}, "
                f"which has {size}",
            )
        return region, start + offset

    def _locate(self, place: Place, label: str | None) -> Span:
        if isinstance(place, View):
            span = place._checked_span()
            # A tensor in host memory is still good after its context has gone.
            homeless = span.region.context is not self.context and span.region._host_address
            if isinstance(place, Region) or not homeless:
                return span
            place = place._on_host()
        label = label or f"the {type(place).__name__}"
        region = wrap_memory(memory_of(place, self.context), self.context, False, False, label)
        self._wrapped.append(region)
        return region._span()

    def opts(self, notify: bool = False, ordered: bool = True) -> _native._Opts:
        options = self._options
        route = options.get("route")
        return (
            options.get("direct_only", False),
            options.get("staged", False),
            options.get("durable", False),
            options.get("p2p_write", False),
            options.get("keep_going", False),
            notify,
            choice("priority", options.get("priority", "normal"), _PRIORITIES),
            milliseconds(options.get("timeout")),
            route if route is None or isinstance(route, str) else ",".join(route),
            (*(op._handle for op in self._after), *self._fences()) if ordered else (),
        )

    def _fences(self) -> list[_native.Handle]:
        streams: dict[tuple[str, int], Region] = {}
        fenced = {span.region._fence: span.region for _, span in self._spans.values()}
        for fence, region in fenced.items():
            if fence and (stream := fence()) is not None:
                streams[region.device, stream] = region
        return [
            _native.op_from_event(region._handle, Event(stream=stream))
            for (_, stream), region in streams.items()
        ]

    def await_owners(self) -> None:
        """Waits for the work that the operands' owners have queued, for a call that posts no op."""
        if any(span.region._fence for _, span in self._spans.values()):
            self.run(lambda opts: _native.copy_post(self.context._handle, (), opts), as_is)

    def run(self, post: Post, finish: Callable[[Result], T], segment_count: int = 0) -> T:
        """Posts the op and waits for it. However this returns, the op has ended."""
        handle = None
        try:
            handle = post(self.opts())
            return Op(handle, self.context, finish, segment_count).wait()
        finally:
            if handle:
                _native.op_drain(handle)

    def start(self, post: Post, finish: Callable[[Result], T], segment_count: int = 0) -> Op[T]:
        """Posts the op, which then goes on even if it is dropped."""
        op = Op(post(self.opts(notify=True)), self.context, finish, segment_count)
        try:
            self.context._watcher.add(op._key, op)
        except BaseException:
            op._drain()
            raise
        return op


def _context_of(*operands: object) -> Context:
    for operand in operands:
        if isinstance(operand, View) and not isinstance(operand, Region):
            region = operand._span().region
            if region.context._usable or not region._host_address:
                return region.context
        elif isinstance(context := getattr(operand, "context", None), Context):
            return context
    return default_context()
