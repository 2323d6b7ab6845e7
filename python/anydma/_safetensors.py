"""What anydma.numpy and anydma.torch share of the safetensors package's interface."""

from __future__ import annotations

import contextlib
import errno
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from ._calls import Call
from ._errors import Error, SafetensorError
from ._models import Loaded, Model, open_model, save_tensors
from ._regions import Path, Place
from ._selections import Selection, TensorInfo, is_basic, select

Loader = Callable[[Model, list[Selection]], dict[str, Any]]

# A tensor's memory goes back only with its neighbours', so they are kept to few.
_REGION_BYTES = 32 << 20


class SafetensorIndexError(SafetensorError, IndexError):
    """The safetensors package raises one or the other, depending on the framework."""


@contextlib.contextmanager
def _their_errors() -> Iterator[None]:
    """Failures that have no OSError class of their own become SafetensorError."""
    try:
        yield
    except Error as error:
        if type(error) is not Error:
            raise
        theirs = SafetensorError(error.errno, error.strerror)
        theirs.result = error.result
        raise theirs.with_traceback(error.__traceback__) from None


def load_to_host(model: Model, chosen: list[Selection]) -> Loaded:
    return Call({}, model).run(*model._loader(chosen, "host", 0, _REGION_BYTES))


def _loader_for(framework: str, device: object) -> Loader:
    if framework in ("pt", "torch", "pytorch"):
        from ._torch_loading import loader_for

        return loader_for(device)
    if framework not in ("np", "numpy"):
        raise SafetensorError(errno.EINVAL, f'the framework is {framework!r}, not "pt" or "numpy"')
    if device not in ("cpu", None):
        raise SafetensorError(errno.EINVAL, f"numpy has no device {device!r}")
    from .numpy import _load_arrays

    return _load_arrays


class _Source:
    """An open model that a forked child, such as a data loader's worker, can go on reading."""

    def __init__(self, path: Path, loader: Loader) -> None:
        self._loader = loader
        with _their_errors():
            self.model = open_model(path)
            self._stamps = _stamps(self.model)
        self._path = os.path.abspath(os.fsencode(path))
        self.metadata = self.model.metadata if self.model.format == "safetensors" else None

    def load(self, chosen: list[Selection]) -> dict[str, Any]:
        with _their_errors():
            if not self.model.context._usable:
                again = open_model(self._path)
                if _stamps(again) != self._stamps:
                    raise Error(errno.ESTALE, "the file has changed since it was opened")
                self.model = again
            return self._loader(self.model, chosen)


def _stamps(model: Model) -> set[tuple[int, int, int, int]]:
    """They tell one checkpoint from the next, which has the same names and shapes."""
    files = map(os.stat, {info.file for info in model.tensors.values()})
    return {(file.st_dev, file.st_ino, file.st_size, file.st_mtime_ns) for file in files}


def _axes_taken(step: object) -> int:
    """A mask takes as many as it has, be it an array or nested lists."""
    if step is None or step is ...:
        return 0
    depth = 0
    while isinstance(step, list | tuple) and step:
        step, depth = step[0], depth + 1
    if isinstance(step, bool) or "bool" in str(getattr(step, "dtype", "")):
        return depth + len(getattr(step, "shape", ()))
    return 1


def _reaches_last_axis(index: object, rank: int) -> bool:
    steps = index if isinstance(index, tuple) else (index,)
    spare = rank - sum(map(_axes_taken, steps))
    if spare > 0 and not any(step is ... for step in steps):
        return False
    for step in reversed(steps):
        if step is ... and spare > 0:
            return False
        if _axes_taken(step):
            return not (isinstance(step, slice) and step == slice(None))
    return False


class Slice:
    """A tensor that has not been read. Indexing it reads only that part."""

    def __init__(self, source: _Source, info: TensorInfo) -> None:
        self._source = source
        self._info = info

    def get_shape(self) -> list[int]:
        return list(self._info.shape)

    def get_dtype(self) -> str:
        return self._info.dtype

    def __getitem__(self, index: Any) -> Any:
        if not is_basic(index):
            # What is read has bytes along its last axis, where the index counts elements.
            if self._info.block_elements > 1 and _reaches_last_axis(index, len(self._info.shape)):
                raise SafetensorIndexError(
                    errno.EINVAL,
                    f"{self._info.dtype} is packed, so an index with a list, a mask or a backward "
                    "step must leave the last dimension whole; index in two steps",
                )
            return self[...][index]
        try:
            selection = select(self._info, index)
        except IndexError as error:
            raise SafetensorIndexError(errno.ERANGE, str(error)) from None
        return self._source.load([selection])[self._info.name]


class safe_open:
    """Opens a model, and reads tensors as they are asked for.

    `filename` may also be an index of shards, a model's folder or a GGUF file. `backend` is taken
    for the safetensors package's sake, and changes nothing.
    """

    def __init__(
        self, filename: Path, framework: str, device: Any = "cpu", *, backend: str = "mmap"
    ) -> None:
        if backend not in ("mmap", "pread"):
            raise SafetensorError(
                errno.EINVAL, f'the backend is {backend!r}, not "mmap" or "pread"'
            )
        self._open: _Source | None = _Source(filename, _loader_for(framework, device))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._open = None

    @property
    def _source(self) -> _Source:
        if self._open is None:
            raise SafetensorError(errno.EBADF, "the file has been closed")
        return self._open

    def _info(self, name: str) -> TensorInfo:
        if name not in self._source.model.tensors:
            raise SafetensorError(errno.ENOENT, f"the file does not contain tensor {name!r}")
        return self._source.model.tensors[name]

    def keys(self) -> list[str]:
        """The tensors' names, sorted."""
        return sorted(self._source.model.tensors)

    def offset_keys(self) -> list[str]:
        """The tensors' names, in the order of their bytes."""
        return list(self._source.model.tensors)

    def metadata(self) -> dict[str, str] | None:
        return dict(self._source.metadata or {}) or None

    def get_tensor(self, name: str) -> Any:
        return self._source.load([select(self._info(name))])[name]

    def get_tensors(self) -> dict[str, Any]:
        """All the tensors, as one list of large reads, which is much faster than one by one."""
        return self._source.load([select(info) for info in self._source.model.tensors.values()])

    def get_slice(self, name: str) -> Slice:
        return Slice(self._source, self._info(name))


def save_file(tensors: Mapping[str, Place], path: Path, metadata: Mapping[str, str] | None) -> None:
    with _their_errors():
        save_tensors(tensors, path, metadata)


def bytes_saved_by(save: Callable[[str], None]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="anydma-") as folder:
        path = os.path.join(folder, "tensors.safetensors")
        save(path)
        with open(path, "rb") as file:
            return file.read()


def load_bytes(data: bytes, framework: str) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile(prefix="anydma-") as file:
        file.write(data)
        file.flush()
        return safe_open(file.name, framework).get_tensors()
