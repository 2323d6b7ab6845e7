"""A drop-in for safetensors.numpy: `from anydma.numpy import load_file, save_file, safe_open`."""

from __future__ import annotations

import errno
from collections.abc import Mapping
from typing import Any

import numpy
from numpy.typing import NDArray

from . import _safetensors
from ._dtypes import DTYPES, DType, as_items
from ._errors import SafetensorError
from ._foreign import refuse_masked
from ._models import Model
from ._regions import Path
from ._selections import Selection
from ._tensors import Tensor

__all__ = ["SafetensorError", "load", "load_file", "safe_open", "save", "save_file"]


def _numpy_type(dtype: DType) -> numpy.dtype[Any]:
    if dtype is DTYPES["F4"]:  # numpy has no packed types
        return numpy.dtype("uint8")
    if not dtype.name.startswith(("bfloat", "float8")):
        return numpy.dtype(dtype.name)
    try:
        import ml_dtypes

        scalar: type[numpy.generic] = getattr(ml_dtypes, dtype.name)
        return numpy.dtype(scalar)
    except (ImportError, AttributeError):
        raise SafetensorError(
            errno.ENOTSUP, f"numpy has {dtype.name} only with ml_dtypes 0.5 or later; install that"
        ) from None


def _array_of(tensor: Tensor) -> NDArray[Any]:
    """The tensor's own memory where the CPU can use that, and otherwise a copy."""
    dtype, shape = tensor._items()
    return numpy.frombuffer(tensor._on_host(), _numpy_type(dtype)).reshape(shape)


def _load_arrays(model: Model, chosen: list[Selection]) -> dict[str, NDArray[Any]]:
    for each in chosen:  # a missing type is better found before the load than after
        _numpy_type(as_items(each.info.dtype, each.shape, each.nbytes)[0])
    tensors = _safetensors.load_to_host(model, chosen)
    return {name: _array_of(tensor) for name, tensor in tensors.items()}


class safe_open(_safetensors.safe_open):
    """anydma.safe_open, with numpy as the framework unless another is named."""

    def __init__(
        self,
        filename: Path,
        framework: str = "numpy",
        device: Any = "cpu",
        *,
        backend: str = "mmap",
    ) -> None:
        super().__init__(filename, framework, device, backend=backend)


def load_file(filename: Path, *, backend: str = "mmap") -> dict[str, NDArray[Any]]:
    """All the tensors of a file, of an index of shards, or of a model's folder."""
    with safe_open(filename, backend=backend) as file:
        return file.get_tensors()


def load(data: bytes) -> dict[str, NDArray[Any]]:
    """All the tensors of a safetensors file that is in memory."""
    return _safetensors.load_bytes(data, "numpy")


def _storable(name: str, array: object) -> NDArray[Any]:
    if not isinstance(array, numpy.ndarray | numpy.generic):
        raise ValueError(f"{name!r} is {type(array).__name__}, not a numpy array")
    refuse_masked(array)
    dtype = array.dtype
    return numpy.asarray(array, dtype if dtype.isnative else dtype.newbyteorder(), order="C")


def save_file(
    tensor_dict: Mapping[str, NDArray[Any]],
    filename: Path,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Writes arrays as safetensors. The file appears whole or not at all."""
    arrays = {name: _storable(name, array) for name, array in tensor_dict.items()}
    _safetensors.save_file(arrays, filename, metadata)


def save(
    tensor_dict: Mapping[str, NDArray[Any]], metadata: Mapping[str, str] | None = None
) -> bytes:
    """The bytes that save_file() would write."""
    return _safetensors.bytes_saved_by(lambda path: save_file(tensor_dict, path, metadata))
