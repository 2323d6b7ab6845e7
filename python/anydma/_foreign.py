"""Finds the memory of other libraries' objects, by the buffer protocol or by DLPack."""

from __future__ import annotations

import errno
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _native
from ._context import Context
from ._errors import error_for

DL_CPU, DL_CUDA, DL_ROCM, DL_ONEAPI = 1, 2, 10, 14
_DL_CUDA_HOST, _DL_ROCM_HOST, _DL_CUDA_MANAGED = 3, 11, 13

# For each DLPack device type: our runtime, and how DLPack spells that runtime's default stream.
_RUNTIMES: dict[int, tuple[str | None, int | None]] = {
    DL_CPU: (None, None),
    _DL_CUDA_HOST: (None, None),
    _DL_ROCM_HOST: (None, None),
    DL_CUDA: ("cuda", 1),
    _DL_CUDA_MANAGED: ("cuda", 1),
    DL_ROCM: ("hip", 0),
}

Fence = Callable[[], int | None]
"""Called as a copy is posted. Gives the stream whose work must come first, if there is one."""


class Memory(NamedTuple):
    owner: object
    address: int
    size: int
    read_only: bool = False
    device: str | None = None
    native_context: int = 0
    fence: Fence | None = None
    check: Callable[[], None] | None = None
    """Raises if the owner has moved its bytes."""


def scattered(source: object) -> BufferError:
    return BufferError(
        f"this {type(source).__name__} is not contiguous in row order; copy it with "
        "numpy.ascontiguousarray() or .contiguous(), or name its pieces to anydma.copy_list()"
    )


def refuse_masked(source: object) -> None:
    """A buffer has no mask, so what a mask hides would be taken for data."""
    ma = sys.modules.get("numpy.ma")
    if ma and isinstance(source, ma.MaskedArray) and b"\1" in ma.getmask(source).tobytes():
        raise ValueError("this array has masked elements; give its .filled() or its .data")


def memory_of(source: object, context: Context) -> Memory:
    torch = sys.modules.get("torch")
    if torch and isinstance(source, getattr(torch, "Tensor", ())):
        # DLPack refuses parameters and other devices than the current one, and has no SYCL context.
        from ._torch_memory import tensor_memory

        return tensor_memory(source, context)
    if hasattr(source, "__dlpack__") and not (_native.has_buffer(source) and _is_on_cpu(source)):
        return _dlpack_memory(source)
    if _native.has_buffer(source):
        return _buffer_memory(source)
    hint = "; anydma.open() makes a region of a file" if _is_file(source) else ""
    raise TypeError(
        f"expected a region, or an object with a buffer or __dlpack__, "
        f"not {type(source).__name__}{hint}"
    )


def _is_file(source: object) -> bool:
    return isinstance(source, str) or hasattr(source, "__fspath__") or hasattr(source, "fileno")


def _is_on_cpu(source: Any) -> bool:
    return bool(source.__dlpack_device__()[0] == DL_CPU)


def _buffer_memory(source: object) -> Memory:
    if getattr(getattr(source, "dtype", None), "hasobject", False):
        raise BufferError("this array holds Python objects, which are not data")
    refuse_masked(source)
    view, address, size, read_only, contiguous = _native.memory_borrow(source)
    if not contiguous:
        del view
        raise scattered(source)
    return Memory(view, address, size, read_only)


def _capsule_of(source: Any, stream: int | None) -> object:
    try:
        return source.__dlpack__(stream=stream, max_version=(1, 1), copy=False)
    except TypeError:  # a producer from before DLPack 1
        return source.__dlpack__() if stream is None else source.__dlpack__(stream=stream)


def _is_dense(shape: list[int], strides: list[int] | None) -> bool:
    if strides is None or 0 in shape:
        return True
    return all(
        extent == 1 or stride == math.prod(shape[axis + 1 :])
        for axis, (extent, stride) in enumerate(zip(shape, strides, strict=True))
    )


def _dlpack_memory(source: Any) -> Memory:
    kind = int(source.__dlpack_device__()[0])
    if kind not in _RUNTIMES:
        raise error_for(
            errno.ENOTSUP,
            f"DLPack does not say which context memory of device type {kind} belongs to; "
            "give its address and handles to anydma.wrap_address()",
        )
    runtime, stream = _RUNTIMES[kind]
    owner, address, (_, bits, lanes), shape, strides, read_only, copied = _native.dlpack_take(
        _capsule_of(source, stream)
    )
    if not _is_dense(shape, strides):
        raise scattered(source)

    def fence() -> int:
        # Asking for a tensor is how DLPack has a producer put its work before a stream's.
        _capsule_of(source, stream)
        return 0

    size = (math.prod(shape) * bits * lanes + 7) // 8
    return Memory(owner, address, size, read_only or copied, runtime, 0, fence if runtime else None)
