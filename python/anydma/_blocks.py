"""Many small blocks in one op: by index between two layouts, or to and from files by path."""

from __future__ import annotations

import array
import math
import os
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Self, TypeAlias, Unpack

from . import _native
from ._calls import Call, Options, Post, as_is, choice
from ._context import Closable, Context
from ._foreign import refuse_masked
from ._ops import Op, Result
from ._regions import Path, Place, Region

Indices: TypeAlias = Any
"""A NumPy or torch array of integers, a list or a range; or None for 0, 1, 2 ..."""
FileMode = Literal["read", "write", "replace"]

_FILE_MODES = {"read": 0, "write": 1, "replace": 2}
# By whether it is signed, and its size.
_INDEX_TYPES = {(True, 8): 0, (True, 4): 1, (False, 8): 2, (False, 4): 3}


class Layers(NamedTuple):
    """Evenly spaced layers in one place, as anydma_layers_t. All is in bytes."""

    place: Place
    block_bytes: int
    offset: int = 0
    block_stride: int = 0
    layer_stride: int = 0
    layer_count: int = 1

    def end(self, block_count: int) -> int:
        """The offset past the last byte of that many blocks."""
        layers, stride = self.layer_count or 1, self.block_stride or self.block_bytes
        interleaved = stride >= layers * self.block_bytes
        apart = self.layer_stride or (self.block_bytes if interleaved else block_count * stride)
        return self.offset + (layers - 1) * apart + (block_count - 1) * stride + self.block_bytes


class Layout(Closable):
    """Where numbered blocks lie. A block has one run of bytes in each layer of each part."""

    def __init__(
        self, parts: Iterable[Layers], block_count: int, *, context: Context | None = None
    ) -> None:
        listed = [parts] if isinstance(parts, Layers) else [Layers(*part) for part in parts]
        self.block_count = block_count
        with Call({"context": context}, *(part.place for part in listed)) as call:
            self.context = call.context
            ends = [
                call.part(part.place, part.offset, part.end(block_count) - part.offset)
                for part in listed
            ]
            self._held = _native.layout_create(
                self.context._handle,
                tuple(
                    (region._handle, offset, part.block_bytes, *part[3:])
                    for (region, offset), part in zip(ends, listed, strict=True)
                ),
                block_count,
            )
            # One region for each queue of work that a copy has to come after.
            self._fenced = {region._fence: region._share() for region, _ in ends if region._fence}
            self._checks = [region._check for region, _ in ends if region._check]

    @classmethod
    def of(cls, *arrays: Place, block_axis: int = 0, context: Context | None = None) -> Self:
        """The layout of contiguous arrays whose dimension `block_axis` numbers the blocks.

        Each array is a layer, or as many as its dimensions before that one make.
        """
        counts = {each.shape[block_axis] for each in arrays}
        if len(counts) != 1 or 0 in counts:
            raise ValueError(
                f"the arrays must have one number of blocks, and have {sorted(counts)}"
            )
        (count,) = counts
        with Call({"context": context}, *arrays) as call:
            parts = []
            for each in arrays:
                region, offset, size = call.span(each)
                layers = math.prod(each.shape[:block_axis])
                parts.append(Layers(region, size // (layers * count or 1), offset, 0, 0, layers))
            return cls(parts, count, context=call.context)

    def close(self) -> None:
        self._fenced, self._checks = {}, []
        super().close()


def _index_view(indices: Indices) -> memoryview:
    """The caller's own array where the library can read that, and otherwise a copy."""
    refuse_masked(indices)
    if _native.has_buffer(indices):
        view = memoryview(indices)
        if view.ndim != 1 or view.format[-1].lower() not in "bhilqn":
            raise TypeError("indices must be integers, in one dimension")
        if view.c_contiguous and len(view.format) == 1 and view.itemsize in (4, 8):
            return view
    values = indices.tolist() if hasattr(indices, "tolist") else list(indices)
    if any(isinstance(value, bool) for value in values[:1]):
        raise TypeError("indices must be integers, not a mask")
    return memoryview(array.array("q", values))


def _side(layout: Layout, view: memoryview | None, layers: range | None) -> _native._Blocks:
    if layers is not None and (layers.step != 1 or not layers):
        raise ValueError(f"{layers} is not a run of one or more layers")
    first, count = (layers.start, len(layers)) if layers else (0, 0)
    if view is None:
        return layout._handle, 0, 0, first, count
    kind = _INDEX_TYPES[view.format.islower(), view.itemsize]
    return layout._handle, _native.memory_borrow(view)[1], kind, first, count


def _blocks_poster(
    call: Call,
    dst: tuple[Layout, Indices, range | None],
    src: tuple[Layout, Indices, range | None],
) -> tuple[Post, int]:
    to, source = (None if side[1] is None else _index_view(side[1]) for side in (dst, src))
    counts = {len(view) for view in (to, source) if view is not None} or {src[0].block_count}
    if len(counts) > 1:
        raise ValueError(f"the two sides have different numbers of indices: {sorted(counts)}")
    (count,) = counts
    for check in (*dst[0]._checks, *src[0]._checks):
        check()
    for region in (*dst[0]._fenced.values(), *src[0]._fenced.values()):
        call.span(region)
    return lambda opts: _native.copy_blocks(
        count, _side(dst[0], to, dst[2]), _side(src[0], source, src[2]), opts
    ), count


def copy_blocks(
    dst: Layout,
    dst_indices: Indices,
    src: Layout,
    src_indices: Indices,
    *,
    dst_layers: range | None = None,
    src_layers: range | None = None,
    **options: Unpack[Options],
) -> Result:
    """Copies block src_indices[i] to block dst_indices[i], for each i, as one op.

    An index out of range, or a destination named twice, is refused before anything moves.
    """
    with Call(options, dst) as call:
        sides = (dst, dst_indices, dst_layers), (src, src_indices, src_layers)
        post, count = _blocks_poster(call, *sides)
        return call.run(post, as_is, count)


def copy_blocks_async(
    dst: Layout,
    dst_indices: Indices,
    src: Layout,
    src_indices: Indices,
    *,
    dst_layers: range | None = None,
    src_layers: range | None = None,
    **options: Unpack[Options],
) -> Op[Result]:
    """Starts copy_blocks() in the background. The indices may be changed as soon as it returns."""
    with Call(options, dst) as call:
        sides = (dst, dst_indices, dst_layers), (src, src_indices, src_layers)
        post, count = _blocks_poster(call, *sides)
        return call.start(post, as_is, count)


class FileSegment(NamedTuple):
    """A range of a file, and of the place that it is read into or written from."""

    path: Path
    place: Place
    file_offset: int = 0
    offset: int = 0
    length: int | None = None
    """[the rest of the place]"""


def _files_poster(call: Call, segments: list[FileSegment], mode: FileMode) -> Post:
    access = choice("mode", mode, _FILE_MODES)
    rows: list[tuple[bytes, int, Region, int, int]] = []
    for path, place, file_offset, offset, length in segments:
        length = call.length_of(place, offset, length)
        rows.append((os.fsencode(path), file_offset, *call.part(place, offset, length), length))
    return lambda opts: _native.copy_files(
        call.context._handle,
        tuple((path, at, region._handle, start, size) for path, at, region, start, size in rows),
        access,
        opts,
    )


def copy_files(
    segments: Iterable[FileSegment], mode: FileMode = "read", **options: Unpack[Options]
) -> Result:
    """Reads or writes any number of files as one op, with few open at a time.

    "replace" gives a file its name only once it is whole. With `keep_going`, a file that fails does
    not stop the others, and the error's `segments` says which did.
    """
    listed = [FileSegment(*segment) for segment in segments]
    with Call(options, *(each.place for each in listed)) as call:
        return call.run(_files_poster(call, listed, mode), as_is, len(listed))


def copy_files_async(
    segments: Iterable[FileSegment], mode: FileMode = "read", **options: Unpack[Options]
) -> Op[Result]:
    listed = [FileSegment(*segment) for segment in segments]
    with Call(options, *(each.place for each in listed)) as call:
        return call.start(_files_poster(call, listed, mode), as_is, len(listed))
