"""Tensors in a model's files, and the parts of them that an index picks."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from types import EllipsisType
from typing import NamedTuple, SupportsIndex, TypeAlias

Step: TypeAlias = SupportsIndex | slice | EllipsisType | None
Index: TypeAlias = Step | tuple[Step, ...]


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """A tensor as its model describes it. `block_elements` of it take `block_bytes`."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    nbytes: int
    file: str
    file_offset: int
    block_elements: int
    block_bytes: int


def packed(*numbers: int) -> bytes:
    return struct.pack(f"={len(numbers)}Q", *numbers)


class Selection(NamedTuple):
    info: TensorInfo
    ranges: tuple[range, ...]
    """One for each dimension of the tensor."""
    shape: tuple[int, ...]
    """Of the result, in which an integer has dropped a dimension and None has added one."""

    @property
    def nbytes(self) -> int:
        elements = math.prod(map(len, self.ranges))
        return elements * self.info.block_bytes // self.info.block_elements

    def packed_ranges(self) -> bytes:
        """As an array of anydma_slice_t, which leaves out the last dimensions that are whole."""
        ranges = list(self.ranges)
        while ranges and ranges[-1] == range(self.info.shape[len(ranges) - 1]):
            ranges.pop()
        return b"".join(
            packed(each.start if each else 0, len(each), each.step if len(each) > 1 else 1)
            for each in ranges
        )

    def pieces(self, limit: int, axis: int = 0, start: int = 0) -> Iterator[tuple[int, Selection]]:
        """Parts of up to `limit` bytes, each with its offset in the result."""
        if self.nbytes <= limit or axis == len(self.ranges):
            yield start, self
            return
        whole = self.ranges[axis]
        unit = self.info.block_elements if axis == len(self.ranges) - 1 else 1
        count = max(1, limit * len(whole) // self.nbytes // unit) * unit
        for at in range(0, len(whole), count):
            ranges = (*self.ranges[:axis], whole[at : at + count], *self.ranges[axis + 1 :])
            part = Selection(self.info, ranges, tuple(map(len, ranges)))
            yield from part.pieces(limit, axis + 1, start + self.nbytes * at // len(whole))


def is_basic(index: object) -> bool:
    """Whether select() takes it: no lists, masks or backward steps."""
    return all(
        step is None
        or step is ...
        or (isinstance(step, slice) and (step.step is None or step.step > 0))
        or (
            hasattr(step, "__index__")
            and not isinstance(step, bool)
            and not getattr(step, "shape", ())
            and "bool" not in str(getattr(step, "dtype", ""))
        )
        for step in (index if isinstance(index, tuple) else (index,))
    )


def select(info: TensorInfo, index: Index = ...) -> Selection:
    """What `tensor[index]` would be, by numpy's rules."""
    if index is ...:
        return Selection(info, tuple(map(range, info.shape)), info.shape)
    if not is_basic(index):
        raise TypeError(f"{index!r} is not made of integers, forward slices, ... and None")
    ranges: list[range] = []
    shape: list[int] = []
    for step in _expanded(info, index if isinstance(index, tuple) else (index,)):
        if step is None:
            shape.append(1)
            continue
        whole = range(info.shape[len(ranges)])
        if isinstance(step, slice):
            ranges.append(whole[step])
            shape.append(len(ranges[-1]))
        elif -len(whole) <= (at := operator.index(step)) < len(whole):
            ranges.append(range(whole[at], whole[at] + 1))
        else:
            raise IndexError(
                f"index {at} is outside dimension {len(ranges)} of {info.name!r}, "
                f"whose shape is {list(info.shape)}"
            )
    return Selection(info, tuple(ranges), tuple(shape))


def _expanded(info: TensorInfo, steps: tuple[Step, ...]) -> list[SupportsIndex | slice | None]:
    """With a step for every dimension, and no ellipsis."""
    gaps = [at for at, step in enumerate(steps) if step is ...]
    given = [step for step in steps if step is not ...]
    missing = len(info.shape) - sum(step is not None for step in given)
    if len(gaps) > 1 or missing < 0:
        raise IndexError(f"too many indexes for {info.name!r}, whose shape is {list(info.shape)}")
    at = gaps[0] if gaps else len(given)
    return [*given[:at], *[slice(None)] * missing, *given[at:]]
