"""What the machine has."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from . import _native
from ._context import Context, default_context

_KINDS = ("host", "gpu", "integrated-gpu", "npu", "fpga", "cpu", "emulated", "p2p-memory")
_TRAITS = {name: 1 << bit for bit in range(64) if (name := _native.trait_name(1 << bit))}


@functools.cache
def trait_names(mask: int) -> frozenset[str]:
    return frozenset(name for name, bit in _TRAITS.items() if mask & bit)


def trait_mask(names: str | Iterable[str]) -> int:
    wanted = {names} if isinstance(names, str) else set(names)
    if unknown := wanted - _TRAITS.keys():
        raise ValueError(f"there is no trait {min(unknown)!r}; there are {', '.join(_TRAITS)}")
    return sum(_TRAITS[name] for name in wanted)


def known(node: int) -> int | None:
    return node if node >= 0 else None


@dataclass(frozen=True, slots=True)
class Device:
    """A device, as anydma_device_info_t. What it does not have, or does not tell, is None."""

    name: str
    label: str
    pci_address: str | None
    uuid: bytes | None
    kind: str
    numa_node: int | None
    memory_bytes: int
    traits: frozenset[str]

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Finding:
    """One fact about the machine that bears on the routes."""

    topic: str
    subject: str
    text: str
    remedy: str | None


@dataclass(frozen=True, slots=True)
class PciNode:
    """One node of the PCIe tree, as anydma_pci_node_t."""

    depth: int
    numa_node: int | None
    kind: str
    pci_address: str | None
    label: str
    names: tuple[str, ...]
    link_rate: int


def _device_from(raw: _native._Device) -> Device:
    name, label, pci, uuid, kind, node, memory, traits = raw
    return Device(
        name,
        label,
        pci or None,
        uuid if any(uuid) else None,
        _KINDS[kind] if kind < len(_KINDS) else "other",
        known(node),
        memory,
        trait_names(traits),
    )


def devices(*, context: Context | None = None) -> list[Device]:
    """All the devices. This loads every runtime."""
    context = context or default_context()
    found = []
    for index in itertools.count():
        raw = _native.device_at(context._handle, index)
        if raw is None:
            break
        found.append(_device_from(raw))
    return found


def find_device(name: str = "auto", *, context: Context | None = None) -> Device:
    """The device called `name`. This loads only the runtime that it needs."""
    return _device_from(_native.device_find((context or default_context())._handle, name))


def survey(*, context: Context | None = None) -> list[Finding]:
    """The facts that `anydma info` prints, with what to change for a faster route."""
    return [Finding(*raw) for raw in _native.survey((context or default_context())._handle)]


def pci_tree(*, context: Context | None = None) -> list[PciNode]:
    """The accelerators, disks and NICs and the bridges above them, depth first."""
    nodes = _native.pci_tree((context or default_context())._handle)
    return [
        PciNode(depth, known(node), kind, pci or None, label, tuple(names.split()), rate)
        for depth, node, kind, pci, label, names, rate in nodes
    ]
