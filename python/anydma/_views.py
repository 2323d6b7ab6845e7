"""Lends our memory to other libraries, by the buffer protocol and by DLPack."""

from __future__ import annotations

import math
import struct
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native
from ._dtypes import DType
from ._foreign import DL_CPU, DL_CUDA, DL_ROCM

if TYPE_CHECKING:
    from ._regions import Region

_DL_DEVICES = {"cuda": DL_CUDA, "hip": DL_ROCM}
_CPU = (DL_CPU, 0)


class Span(NamedTuple):
    region: Region
    offset: int
    size: int


class View(_native.Exporter):
    """Bytes of a region. What borrows them keeps them, whatever is closed afterwards."""

    def _span(self) -> Span:
        raise NotImplementedError

    def _checked_span(self) -> Span:
        """For touching the bytes, which their owner may have moved."""
        span = self._span()
        if span.region._check:
            span.region._check()
        return span

    def _items(self) -> tuple[DType, tuple[int, ...]]:
        raise NotImplementedError

    def _host_span(self, typed: bool) -> tuple[object, int, int, bool, str, int, bytes]:
        """For the buffer protocol, whose consumer may ask for a format and a shape."""
        region, offset, size = self._checked_span()
        if not region._host_address:
            raise BufferError(
                f"the CPU cannot use memory on {region.device} in place; copy it with anydma.copy()"
            )
        memory = region._handle, region._host_address + offset, size, region._read_only
        if not typed:
            return *memory, "B", 1, b""
        dtype, shape = self._items()
        if not dtype.format:
            raise BufferError(f"the buffer protocol has no {dtype.name}; use DLPack or tobytes()")
        strides = [dtype.size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        extents = struct.pack(f"{2 * len(shape)}n", *shape, *strides)
        return *memory, dtype.format, dtype.size, extents

    def __dlpack_device__(self) -> tuple[int, int]:
        region = self._span().region
        runtime, _, index = region.device.partition(":")
        return (_DL_DEVICES[runtime], int(index)) if runtime in _DL_DEVICES else _CPU

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The memory itself; or a copy, if `copy` is true or only a copy can be on `dl_device`.

        `stream` needs no work: an op that has ended has delivered its bytes to all streams.
        """
        region, offset, size = self._checked_span()
        own = self.__dlpack_device__()
        device = (int(dl_device[0]), int(dl_device[1])) if dl_device else own
        if device not in (own, _CPU):
            raise BufferError(f"memory on {region.device} cannot be given as device {device}")
        copied = bool(copy) or (device == _CPU and not region._host_address)
        if copied and not copy and (copy is False or dl_device is None):
            raise BufferError(
                f"DLPack cannot describe memory on {region.device}; "
                'ask for a copy with device="cpu" or copy=True'
            )
        if copied:
            region, offset = self._copy_to("host" if device == _CPU else region.device), 0
        versioned = max_version is not None and max_version[0] >= 1
        if region._read_only and not versioned:
            raise BufferError("the memory is read-only, which DLPack can say only from version 1")
        dtype, shape = self._items()
        address = offset + (region._host_address if device == _CPU else region.address)
        return _native.dlpack_lend(
            region._handle,
            address,
            device,
            dtype.dlpack,
            shape,
            versioned,
            region._read_only,
            copied,
        )

    def _copy_to(self, device: str) -> Region:
        from ._copies import copy
        from ._regions import alloc

        region, _, size = self._span()
        twin = alloc(device, size, context=region.context if region.context._usable else None)
        copy(twin, self)
        return twin

    def tobytes(self) -> bytes:
        """A copy of the bytes, from wherever they are."""
        return bytes(self._on_host())

    __bytes__ = tobytes

    def _on_host(self) -> memoryview:
        """The bytes, with no type: in place if the CPU can use them there, or else a copy."""
        region, offset, size = self._span()
        if not region._host_address:
            return memoryview(self._copy_to("host"))
        return memoryview(region)[offset : offset + size]
