"""Copies, lists of them, and the routes that they would take."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Unpack

from . import _native
from ._calls import Call, Options, Post, as_is
from ._ops import Event, Op, Result, checked
from ._regions import Place, Region, rest

# A local copy of up to this size runs on the caller's thread, where Ctrl-C has to wait for it.
_SHORT_BYTES = 256 << 10
_SHORT_DEVICES = ("host", "file")

_Row = tuple[Region, int, Region, int, int]


class Segment(NamedTuple):
    """One piece of a list. A plain tuple in this order does as well."""

    dst: Place
    dst_offset: int
    src: Place
    src_offset: int
    length: int | None


@dataclass(frozen=True, slots=True)
class Route:
    """A chain of hops, as anydma_route_t."""

    hops: tuple[str, ...]
    direct: bool
    usable: bool
    seconds: float
    reason: str
    encrypted: bool


@dataclass(frozen=True, slots=True)
class Plan:
    """The route that a copy would take, or None if none meets the options, and the others."""

    chosen: Route | None
    rejected: tuple[Route, ...]


def _row_of(
    call: Call, dst: Place, dst_offset: int, src: Place, src_offset: int, length: int | None
) -> _Row:
    length = call.length_of(src, src_offset, length)
    source = call.part(src, src_offset, length)
    return *call.part(dst, dst_offset, length), *source, length


def _raw(row: _Row) -> _native._Segment:
    dst, dst_offset, src, src_offset, length = row
    return dst._handle, dst_offset, src._handle, src_offset, length


def _poster(call: Call, rows: list[_Row]) -> Post:
    return lambda opts: _native.copy_post(call.context._handle, tuple(map(_raw, rows)), opts)


def copy(
    dst: Place,
    src: Place,
    length: int | None = None,
    *,
    dst_offset: int = 0,
    src_offset: int = 0,
    **options: Unpack[Options],
) -> Result:
    """Copies `length` bytes, or the rest of `src`. Every byte moves, or it raises."""
    with Call(options, dst, src) as call:
        row = _row_of(call, dst, dst_offset, src, src_offset, length)
        local = row[0].device in _SHORT_DEVICES and row[2].device in _SHORT_DEVICES
        if local and row[4] <= _SHORT_BYTES and not options:
            return checked(Result(*_native.copy_now(_raw(row), call.opts())))
        return call.run(_poster(call, [row]), as_is)


def copy_async(
    dst: Place,
    src: Place,
    length: int | None = None,
    *,
    dst_offset: int = 0,
    src_offset: int = 0,
    **options: Unpack[Options],
) -> Op[Result]:
    """Starts copy() in the background. It needs no event loop."""
    return copy_list_async([(dst, dst_offset, src, src_offset, length)], **options)


def _list_call(
    segments: Iterable[tuple[Place, int, Place, int, int | None]], options: Options
) -> tuple[Call, list[Segment]]:
    listed = [Segment(*segment) for segment in segments]
    return Call(options, *(end for each in listed for end in (each.dst, each.src))), listed


def copy_list(
    segments: Iterable[tuple[Place, int, Place, int, int | None]], **options: Unpack[Options]
) -> Result:
    """Copies many segments as one op, in no particular order. Destinations must not overlap."""
    call, listed = _list_call(segments, options)
    with call:
        rows = [_row_of(call, *each) for each in listed]
        return call.run(_poster(call, rows), as_is, len(rows))


def copy_list_async(
    segments: Iterable[tuple[Place, int, Place, int, int | None]], **options: Unpack[Options]
) -> Op[Result]:
    """Starts copy_list() in the background. Op.segments() tells which segments arrived."""
    call, listed = _list_call(segments, options)
    with call:
        rows = [_row_of(call, *each) for each in listed]
        return call.start(_poster(call, rows), as_is, len(rows))


def explain(
    dst: Place,
    src: Place,
    length: int | None = None,
    *,
    dst_offset: int = 0,
    src_offset: int = 0,
    **options: Unpack[Options],
) -> Plan:
    """The route that a copy would take, and why not the others. `length` may exceed both."""
    with Call(options, dst, src) as call:
        to, source = call.span(dst), call.span(src)
        length = rest(source.size, src_offset, length)
        row = to.region, to.offset + dst_offset, source.region, source.offset + src_offset, length
        chosen, *rejected = _native.explain(_raw(row), call.opts(ordered=False))
    return Plan(
        Route(*chosen) if chosen else None, tuple(Route(*route) for route in rejected if route)
    )


def op_from_event(region: Region, event: Event) -> Op[Result]:
    """An op that ends when a native event of `region`'s context has happened, for `after`."""
    happened = Op(_native.op_from_event(region._handle, event), region.context, as_is)
    # The library's own op cannot report its end, so it gets an empty list as a follower.
    return copy_list_async([], after=happened)
