"""Regions of other processes and other hosts."""

from __future__ import annotations

import array
import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, TypedDict, TypeVar, Unpack

from . import _native
from ._calls import Call, Options, Post, as_is, milliseconds
from ._context import Closable, Context, default_context
from ._errors import Error
from ._ops import Op, Result, wait_slices, when_readable
from ._regions import Path, Place, Region, rest

T = TypeVar("T")
Extents = Iterable[tuple[int, int]]
"""Offsets into an export, each with a length."""

_DEFAULT_PATIENCE = 10.0

# Memory that a frozen peer may still reach, and that therefore can never be reused.
_stranded: list[object] = []


class PeerOptions(TypedDict, total=False):
    """What both ends set, as anydma_peer_opts_t. Times are in seconds."""

    key_file: Path | None
    key: str | None
    transport: Literal["auto", "local", "rdma", "ofi-tcp", "tls"] | None
    nic: str | None
    fabric_device: str | None
    encrypted: bool
    patience: float | None


def _path(path: Path | None) -> bytes | None:
    return None if path is None else os.fsencode(path)


def _peer_settings(
    options: PeerOptions,
    advertise: str | None = None,
    local_socket: Path | None = None,
    max_peers: int = 0,
    handshake: float | None = None,
) -> _native._PeerSettings:
    if unknown := options.keys() - PeerOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    return (
        _path(options.get("key_file")),
        options.get("key"),
        options.get("transport"),
        options.get("nic"),
        options.get("fabric_device"),
        options.get("encrypted", False),
        milliseconds(options.get("patience")),
        advertise,
        _path(local_socket),
        max_peers,
        milliseconds(handshake),
    )


def _packed(extents: Extents) -> bytes:
    return array.array("Q", [n for offset, length in extents for n in (offset, length)]).tobytes()


def create_key(path: Path) -> None:
    """Writes a new random key to `path`, which must not exist. Both ends need the same one."""
    _native.key_create(os.fsencode(path))


@dataclass(frozen=True, slots=True)
class ServerInfo:
    address: str
    peers: int
    refused: int


@dataclass(frozen=True, slots=True)
class Notice:
    """What a peer sent with notify(). `peer` is the same for all notices of one connection."""

    peer: int
    data: bytes


class Server(Closable):
    """Listens, and offers regions to peers. Made by listen()."""

    def __init__(
        self, address: str | None, settings: _native._PeerSettings, context: Context, wait: float
    ) -> None:
        self.context = context
        self._patience = wait
        # The regions that peers may still touch: those exported, and those not yet safely revoked.
        self._lent: list[Region] = []
        self._exports: dict[str, Region] = {}
        # Keeps those in step with the library's names.
        self._naming = threading.RLock()
        self._held = _native.server_listen(context._handle, address, self._lent, settings)
        self.address = self.info().address
        """What to give to connect()."""
        context._dependents.add(self)

    def info(self) -> ServerInfo:
        address, peers, _, refused = _native.server_info(self._handle)
        return ServerInfo(address, peers, refused)

    def fileno(self) -> int:
        """A descriptor that is readable while there is a notice. Do not read or close it."""
        return _native.server_info(self._handle)[2]

    def export(
        self,
        name: str,
        place: Place,
        *,
        writable: bool = False,
        offset: int = 0,
        length: int | None = None,
        guarded: bool = False,
        trust_fabric: bool = False,
        by_grant: bool = False,
    ) -> None:
        """Offers `place` under `name`, and keeps it alive until it has been revoked."""
        with Call({"context": self.context}) as call:
            if not isinstance(place, Region):
                length = rest(call.span(place).size, offset, length)
            region, start = call.part(place, offset, length or 0)
            # To the library a length of 0 is all the rest.
            if length == 0 and start != region.size:
                raise ValueError("an export cannot be an empty part of a region")
            call.await_owners()
            lent = region._share()
        self._lent.append(lent)
        flags = writable, guarded, trust_fabric, by_grant
        with self._naming:
            try:
                _native.server_export(self._handle, name, lent._handle, start, length or 0, *flags)
            except Exception:
                self._take_back(lent)
                raise
            self._exports[name] = lent

    def revoke(self, name: str, *, timeout: float | None = None) -> None:
        """Takes an export back. Once this has returned, no peer touches its memory again."""
        with self.revoke_async(name, timeout=timeout):
            pass

    def revoke_async(self, name: str, *, timeout: float | None = None) -> Op[Result]:
        call = Call({"context": self.context, "timeout": timeout})
        with self._naming:
            op = call.start(lambda opts: _native.server_revoke(self._handle, name, opts), as_is)
            lent = self._exports.pop(name, None)
        if lent:
            op._when_ended(lambda: None if op.result().errno else self._take_back(lent))
        return op

    def grant(self, name: str, extents: Extents, *, writable: bool = False) -> None:
        """Opens parts of an export that was made with `by_grant`, to all who have it."""
        _native.server_grant(self._handle, name, _packed(extents), writable)

    def revoke_grant(self, name: str, extents: Extents, *, timeout: float | None = None) -> None:
        """Closes parts again. Once this has returned, no peer is touching them."""
        Call({"timeout": timeout}, self).run(self._grant_revoker(name, extents), as_is)

    def revoke_grant_async(
        self, name: str, extents: Extents, *, timeout: float | None = None
    ) -> Op[Result]:
        return Call({"timeout": timeout}, self).start(self._grant_revoker(name, extents), as_is)

    def _grant_revoker(self, name: str, extents: Extents) -> Post:
        return lambda opts: _native.server_revoke_grant(self._handle, name, _packed(extents), opts)

    def _take_back(self, lent: Region) -> None:
        self._lent.remove(lent)
        lent.close()

    def receive(self, timeout: float | None = None) -> Notice | None:
        """The oldest notice, or None if none comes in `timeout` seconds."""
        for slice_ms in wait_slices(timeout):
            if notice := _native.server_receive(self._handle, slice_ms):
                return Notice(*notice)
        return None

    async def receive_async(self) -> Notice:
        return await when_readable(self.fileno(), lambda: self.receive(0))

    def close(self) -> None:
        """Revokes all exports and stops listening. A frozen peer delays it by `patience`."""
        try:
            if not self.closed and self.context._usable:
                self._revoke_all()
        finally:
            _stranded.extend(self._lent)
            self._lent.clear()
            super().close()

    def __del__(self) -> None:
        self._close_when_dropped()

    def _revoke_all(self) -> None:
        call = Call({"context": self.context, "timeout": self._patience + 1})
        revokes = [
            (Op(_native.server_revoke(self._handle, name, call.opts()), self.context, as_is), lent)
            for name, lent in self._exports.items()
        ]
        self._exports.clear()
        for op, lent in revokes:
            try:
                op.wait()
            except Error:
                continue
            self._take_back(lent)

    def __repr__(self) -> str:
        return f"<anydma.Server at {self.address}{', closed' if self.closed else ''}>"


def listen(
    address: str | None = None,
    *,
    advertise: str | None = None,
    local_socket: Path | None = None,
    max_peers: int = 0,
    handshake: float | None = None,
    context: Context | None = None,
    **options: Unpack[PeerOptions],
) -> Server:
    """Listens at "HOST:PORT" or "unix:PATH"; by default, at a free port of the loopback address."""
    settings = _peer_settings(options, advertise, local_socket, max_peers, handshake)
    patience = options.get("patience") or _DEFAULT_PATIENCE
    return Server(address, settings, context or default_context(), patience)


@dataclass(frozen=True, slots=True)
class PeerInfo:
    errno: int
    """0, or what ended the connection."""
    encrypted: bool
    transport: str
    address: str


def _making(
    post: Callable[[_native._Opts], tuple[_native.Handle, _native.Handle]],
    adopt: Callable[[_native.Handle], T],
) -> tuple[Post, Callable[[Result], T]]:
    """For a call that gives a handle at once, which is good only when its op has succeeded."""
    made: list[_native.Handle] = []

    def poster(opts: _native._Opts) -> _native.Handle:
        op, handle = post(opts)
        made.append(handle)
        return op

    return poster, lambda _: adopt(made.pop())


class Peer(Closable):
    """A connection to a server. Made by connect(). It lasts while its regions and ops do."""

    def __init__(self, handle: _native.Handle, context: Context) -> None:
        self._held = handle
        self.context = context

    def info(self) -> PeerInfo:
        return PeerInfo(*_native.peer_info(self._handle))

    def open(self, name: str, **options: Unpack[Options]) -> Region:
        """An export as a region. Once it is revoked, copies on it fail with ESTALE."""
        return Call(options, self).run(*self._opener(name))

    def open_async(self, name: str, **options: Unpack[Options]) -> Op[Region]:
        return Call(options, self).start(*self._opener(name))

    def _opener(self, name: str) -> tuple[Post, Callable[[Result], Region]]:
        return _making(
            lambda opts: _native.peer_open(self._handle, name, opts),
            lambda handle: Region(handle, self.context),
        )

    def notify(self, data: bytes = b"", **options: Unpack[Options]) -> None:
        """Sends a notice. What the ops in `after` wrote is visible to the server before it is."""
        Call(options, self).run(self._notifier(data), as_is)

    def notify_async(self, data: bytes = b"", **options: Unpack[Options]) -> Op[Result]:
        return Call(options, self).start(self._notifier(data), as_is)

    def _notifier(self, data: bytes) -> Post:
        return lambda opts: _native.peer_notify(self._handle, bytes(memoryview(data)), opts)


def _connector(
    call: Call, address: str, options: PeerOptions
) -> tuple[Post, Callable[[Result], Peer]]:
    settings = _peer_settings(options)
    return _making(
        lambda opts: _native.peer_connect(call.context._handle, address, settings, opts),
        lambda handle: Peer(handle, call.context),
    )


def connect(
    address: str,
    *,
    timeout: float | None = None,
    context: Context | None = None,
    **options: Unpack[PeerOptions],
) -> Peer:
    """Connects to the server at "HOST:PORT" or "unix:PATH"."""
    call = Call({"timeout": timeout, "context": context})
    return call.run(*_connector(call, address, options))


def connect_async(
    address: str,
    *,
    timeout: float | None = None,
    context: Context | None = None,
    **options: Unpack[PeerOptions],
) -> Op[Peer]:
    call = Call({"timeout": timeout, "context": context})
    return call.start(*_connector(call, address, options))
