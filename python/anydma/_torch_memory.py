"""Finds which of our devices a torch tensor is on, and which work of torch's comes before ours."""

from __future__ import annotations

import errno
import functools
import itertools
from typing import Any

import torch

from . import _sycl
from ._context import Context
from ._devices import Device, find_device
from ._errors import Error, error_for
from ._foreign import Fence, Memory, scattered


def _uuid_of(properties: Any) -> bytes | None:
    try:
        uuid = bytes.fromhex(str(properties.uuid).removeprefix("GPU-").replace("-", ""))
    except (AttributeError, ValueError):
        return None
    return uuid if any(uuid) else None


def _pci_address_of(properties: Any) -> str | None:
    try:
        domain, bus = properties.pci_domain_id, properties.pci_bus_id
        return f"{domain:04x}:{bus:02x}:{properties.pci_device_id:02x}."
    except AttributeError:
        return None


def _runtime_of(device: torch.device) -> str:
    if device.type == "cuda":
        return "hip" if torch.version.hip else "cuda"
    if device.type == "xpu":
        return "ze"
    raise error_for(errno.ENOTSUP, f"anydma has no back end for torch's {device.type} devices")


def device_for(device: torch.device, context: Context) -> str:
    """Our name for torch's device. The two may number their devices differently."""
    key = device.type, device.index
    if key not in context._torch_devices:
        context._torch_devices[key] = _match(device, context).name
    return context._torch_devices[key]


def _match(device: torch.device, context: Context) -> Device:
    runtime = _runtime_of(device)
    properties = getattr(torch, device.type).get_device_properties(device)
    uuid, pci = _uuid_of(properties), _pci_address_of(properties)
    at_address = []
    for index in itertools.count():
        try:
            ours = find_device(f"{runtime}:{index}", context=context)
        except Error:
            if not index:
                raise
            break
        # Partitions of one GPU differ in their UUIDs and share an address, but some runtimes give
        # all their GPUs one UUID.
        same_address = bool(pci and ours.pci_address and ours.pci_address.startswith(pci))
        if uuid and uuid == ours.uuid and (same_address or not pci or not ours.pci_address):
            return ours
        if same_address:
            at_address.append(ours)
    if len(at_address) == 1:
        return at_address[0]
    raise error_for(errno.ENODEV, f"no {runtime} device has the UUID or PCI address of {device}")


@functools.cache
def _xpu_context(index: int) -> int:
    # torch makes all its queues and memory in SYCL's default context.
    return _sycl.native_context(torch.xpu.current_stream(index).sycl_queue)


@functools.cache
def _fence_of(name: str) -> Fence:
    """One for each device, so that a call with many tensors asks once."""
    device = torch.device(name)
    if device.type == "cuda":
        return lambda: int(torch.cuda.current_stream(device).cuda_stream)
    # SYCL's events are not ours to wait on, so here it is the calling thread that waits.
    return lambda: torch.xpu.current_stream(device).synchronize()


def tensor_memory(source: Any, context: Context) -> Memory:
    if source.layout != torch.strided or source.is_conj() or source.is_neg():
        raise BufferError("this tensor's bytes are not its values: it is sparse or a lazy view")
    if not source.is_contiguous():
        raise scattered(source)
    # An alias of its own, which keeps the storage even if `source.data` is replaced.
    tensor = source.detach()
    device, address, size = tensor.device, tensor.data_ptr(), tensor.numel() * tensor.element_size()

    def check() -> None:
        if tensor.data_ptr() != address:
            raise BufferError(
                "this tensor's storage has moved, as resize_() and share_memory_() make it do; "
                "wrap it again"
            )

    if device.type == "cpu" or not size:
        return Memory(tensor, address, size, check=check)
    name = device_for(device, context)
    native = _xpu_context(device.index) if device.type == "xpu" else 0
    return Memory(tensor, address, size, False, name, native, _fence_of(str(device)), check)
