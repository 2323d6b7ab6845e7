"""Regions: ranges of bytes anywhere."""

from __future__ import annotations

import io
import os
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from . import _native
from ._context import Closable, Context, default_context
from ._devices import Device, known, trait_mask, trait_names
from ._dtypes import DTYPES, DType
from ._foreign import Fence, Memory, memory_of
from ._views import Span, View

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Place: TypeAlias = Any
"""A Region, a Tensor, or any object with the buffer protocol or __dlpack__."""

_OPEN_FLAGS = {
    "r": os.O_RDONLY,
    "r+": os.O_RDWR,
    "w": os.O_RDWR | os.O_CREAT | os.O_TRUNC,
    "x": os.O_RDWR | os.O_CREAT | os.O_EXCL,
}
# Other runtimes' mappings may work only while an op has them open.
_ALWAYS_MAPPED = ("host", "cuda", "hip", "ze")


class HasFileno(Protocol):
    def fileno(self) -> int: ...


@dataclass(frozen=True, slots=True)
class Native:
    """A runtime's own handles, as anydma_native_t. They are integers, and 0 where it has none."""

    context: int = 0
    device: int = 0
    buffer: int = 0
    offset: int = 0


@dataclass(frozen=True, slots=True)
class RegionInfo:
    """A region as it is now, as anydma_region_info_t."""

    device: str
    pci_address: str | None
    address: int
    host_address: int
    size: int
    traits: frozenset[str]
    page_size: int
    alignment: int
    numa_node: int | None


class Region(View, Closable):
    """A range of bytes anywhere. Ops, tensors and views keep its memory past close()."""

    # For a region of a use or a frame: all the references to it, to close when that is over.
    _loan: weakref.WeakSet[Region] | None = None
    _check: Callable[[], None] | None = None

    def __init__(self, handle: _native.Handle, context: Context, fence: Fence | None = None):
        self._held = handle
        self._fence = fence
        self.context = context
        info = self.info()
        self.device = info.device
        """A device's name, or "file", "dmabuf", "bar" or "peer"."""
        self.address = info.address
        """Of its first byte, as the device's kernels see it; 0 if it has none."""
        self._size = None if "file" in info.traits else info.size
        self._read_only = "read-only" in info.traits
        in_place = info.device.partition(":")[0] in _ALWAYS_MAPPED and "host-memory" in info.traits
        self._host_address = info.host_address if in_place else 0

    @property
    def size(self) -> int:
        """In bytes. A file's is read now."""
        return self.info().size if self._size is None else self._size

    @property
    def traits(self) -> frozenset[str]:
        return self.info().traits

    def info(self) -> RegionInfo:
        device, pci, address, host, size, traits, page, alignment, node = _native.region_info(
            self._handle
        )
        names = trait_names(traits)
        return RegionInfo(
            device, pci or None, address, host, size, names, page, alignment, known(node)
        )

    def native(self) -> Native:
        """The runtime's handles, to run kernels on it. They are borrowed from the region."""
        return Native(*_native.region_native(self._handle))

    def refresh(self, offset: int = 0, length: int | None = None) -> None:
        """Says that the pages behind a range of a stable region have changed."""
        _native.region_refresh(self._handle, offset, rest(self.size, offset, length))

    def close(self) -> None:
        self._fence = self._check = None
        super().close()

    def __repr__(self) -> str:
        size = "closed" if self.closed else f"of {self.size} bytes"
        return f"<anydma.Region on {self.device}, {size}>"

    def _span(self) -> Span:
        return Span(self, 0, self.size)

    def _items(self) -> tuple[DType, tuple[int, ...]]:
        return DTYPES["U8"], (self.size,)

    def _share(self) -> Region:
        """Another reference to the same region, which closes on its own."""
        twin = Region.__new__(Region)
        vars(twin).update(vars(self), _held=self._handle)
        return twin if self._loan is None else twin._lend(self._loan)

    def _lend(self, loan: weakref.WeakSet[Region]) -> Region:
        self._loan = loan
        loan.add(self)
        return self


def rest(size: int, offset: int, length: int | None) -> int:
    return max(size - offset, 0) if length is None else length


def region_settings(
    *,
    stable: bool = False,
    read_only: bool = False,
    traits: str | Iterable[str] = (),
    page_size: int = 0,
    bank: int = 0,
    device: str | None = None,
    xclbin: Path | None = None,
    label: str | None = None,
    native: Native | None = None,
) -> _native._RegionSettings:
    path = None if xclbin is None else os.fsdecode(xclbin)
    mask = trait_mask(traits) if traits else 0
    handles = (
        (native.context, native.device, native.buffer, native.offset) if native else (0, 0, 0, 0)
    )
    return stable, read_only, mask, page_size, bank, device, path, label, handles


def alloc(
    device: str | Device,
    size: int,
    *,
    traits: str | Iterable[str] = (),
    stable: bool = False,
    page_size: int = 0,
    native: Native | None = None,
    xclbin: Path | None = None,
    bank: int = 0,
    label: str | None = None,
    context: Context | None = None,
) -> Region:
    """Allocates `size` bytes, with undefined contents. The options are anydma_region_opts_t's."""
    context = context or default_context()
    settings = region_settings(
        traits=traits,
        stable=stable,
        page_size=page_size,
        native=native,
        xclbin=xclbin,
        bank=bank,
        label=label,
    )
    return Region(_native.region_alloc(context._handle, str(device), size, settings), context)


def wrap(
    source: Place,
    *,
    stable: bool = False,
    read_only: bool = False,
    label: str | None = None,
    context: Context | None = None,
) -> Region:
    """A region of an object with the buffer protocol or __dlpack__, which it keeps alive.

    Copies take such objects as they are. Wrapping saves the look-up, and allows `stable`.
    """
    context = context or default_context()
    return wrap_memory(memory_of(source, context), context, stable, read_only, label)


def wrap_memory(
    memory: Memory, context: Context, stable: bool, read_only: bool, label: str | None
) -> Region:
    # An empty array's address means nothing, and no runtime knows it.
    if not memory.size:
        return alloc("host", 0, label=label, context=context)
    settings = region_settings(
        stable=stable,
        read_only=read_only or memory.read_only,
        device=memory.device,
        label=label,
        native=Native(memory.native_context),
    )
    region = Region(
        _native.region_wrap(context._handle, memory.address, memory.size, memory.owner, settings),
        context,
        memory.fence,
    )
    region._check = memory.check
    return region


def wrap_address(
    address: int,
    size: int,
    *,
    owner: object = None,
    device: str | Device | None = None,
    native: Native | None = None,
    stable: bool = False,
    read_only: bool = False,
    label: str | None = None,
    context: Context | None = None,
) -> Region:
    """A region of the memory at `address`, or in `native.buffer`. It keeps `owner` alive."""
    context = context or default_context()
    settings = region_settings(
        device=None if device is None else str(device),
        native=native,
        stable=stable,
        read_only=read_only,
        label=label,
    )
    return Region(_native.region_wrap(context._handle, address, size, owner, settings), context)


def _is_filter(file: object) -> bool:
    """As gzip's are, whose fileno() is that of the compressed file."""
    stream = getattr(file, "buffer", file)
    return isinstance(getattr(stream, "raw", stream), io.BufferedIOBase)


def open(
    file: Path | int | HasFileno,
    mode: Literal["r", "r+", "w", "x"] = "r",
    *,
    label: str | None = None,
    context: Context | None = None,
) -> Region:
    """A region of a file, a block device or a dma-buf. The modes are those of Python's open().

    A descriptor or a file object gives the access that it has, and stays the caller's to close.
    """
    flags = _OPEN_FLAGS.get(mode.replace("b", "").replace("w+", "w").replace("x+", "x"))
    if flags is None:
        raise ValueError(f"the mode is {mode!r}, and must be one of {', '.join(_OPEN_FLAGS)}")
    context = context or default_context()
    settings = region_settings(label=label)
    if isinstance(file, int):
        return Region(_native.region_from_fd(context._handle, file, settings), context)
    if not isinstance(file, str | bytes | os.PathLike):
        if _is_filter(file):
            raise TypeError(
                f"this {type(file).__name__} does not have its bytes in a file as they are; "
                "read them, and copy from what that gives"
            )
        if flush := getattr(file, "flush", None):
            flush()
        return open(file.fileno(), label=label, context=context)
    # Without O_NONBLOCK, opening a FIFO would wait for its other end only to be refused.
    fd = os.open(file, flags | os.O_NONBLOCK, 0o666)
    try:
        os.set_blocking(fd, True)
        return open(fd, label=label, context=context)
    finally:
        os.close(fd)
