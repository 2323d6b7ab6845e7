"""anydma.torch on the real torch's CPU, against the safetensors package."""

import gc
import inspect
import math
import random
from unittest import mock

import safetensors
import safetensors.torch as theirs
import torch
from harness import KIB, Test, main, pattern
from samples import SHAPES, random_index

import anydma
import anydma.torch as ours
from anydma import _torch_loading
from anydma._dtypes import DTYPES
from anydma._selections import select

TYPES = [getattr(torch, dtype.name) for dtype in DTYPES.values()]


def tensor_of(dtype, shape, seed=0):
    data = pattern(math.prod(shape) * dtype.itemsize, seed)
    raw = torch.tensor(list(data), dtype=torch.uint8)
    if not data:
        return torch.empty(shape, dtype=dtype)
    return (raw & 1 if dtype == torch.bool else raw).view(dtype).reshape(shape)


def contents(tensors):
    def raw(tensor):
        return (
            tensor.clone(memory_format=torch.contiguous_format)
            .flatten()
            .view(torch.uint8)
            .numpy()
            .tobytes()
        )

    return {
        name: (each.dtype, each.shape, each.device, raw(each) if each.numel() else b"")
        for name, each in tensors.items()
    }


# Two F4 elements share a byte, so there is no scalar of them.
KINDS = [(t, s) for t in TYPES for s in SHAPES if s or t != torch.float4_e2m1fn_x2]
TENSORS = {f"{t}.{s}": tensor_of(t, s, seed) for seed, (t, s) in enumerate(KINDS)}


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.embed = torch.nn.Linear(4, 6), torch.nn.Embedding(6, 4)
        self.head.weight = self.embed.weight


class DropIn(Test):
    def setUp(self):
        super().setUp()
        self.path = self.folder / "model.safetensors"

    def test_the_arguments_are_theirs(self):
        def parameters(function):
            return [
                (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
            ]

        for name in ("load", "load_file", "load_model", "save", "save_file", "save_model"):
            self.assertEqual(parameters(getattr(ours, name)), parameters(getattr(theirs, name)))

    def test_every_type_both_ways(self):
        theirs.save_file(TENSORS, self.path)
        self.assertEqual(contents(ours.load_file(self.path)), contents(theirs.load_file(self.path)))
        self.assertEqual(contents(ours.load(theirs.save(TENSORS))), contents(TENSORS))
        ours.save_file(TENSORS, self.path, metadata={"format": "pt"})
        self.assertEqual(contents(theirs.load_file(self.path)), contents(TENSORS))

    def test_every_type_by_dlpack_with_no_copy(self):
        theirs.save_file(TENSORS, self.path)
        with anydma.Context() as context, anydma.open_model(self.path, context=context) as model:
            loaded = model.load()
        tensors = {name: torch.from_dlpack(each) for name, each in loaded.items()}
        for name, tensor in tensors.items():
            self.assertEqual(tensor.data_ptr(), loaded[name].address if tensor.numel() else 0)
        del loaded, model, context
        gc.collect()
        self.assertEqual(contents(tensors), contents(TENSORS))

    def test_every_type_through_torchs_own_copy(self):
        theirs.save_file(TENSORS, self.path)
        tensors = {name: torch.empty_like(each) for name, each in TENSORS.items()}
        with (
            anydma.open_model(self.path) as model,
            mock.patch.object(_torch_loading, "_WINDOW_BYTES", 8 * KIB),
        ):
            pairs = [(select(it), tensors[name]) for name, it in model.tensors.items() if it.nbytes]
            _torch_loading._load_through_torch(model, pairs)
        self.assertEqual(contents(tensors), contents(TENSORS))

    def test_slices_equal_theirs(self):
        packed = tensor_of(torch.float4_e2m1fn_x2, (4, 6))
        theirs.save_file(
            {"t": tensor_of(torch.bfloat16, (6, 5, 4, 9)), "packed": packed}, self.path
        )
        we, they = anydma.safe_open(self.path, "pt"), safetensors.safe_open(self.path, "pt")
        rng = random.Random(5)
        others = [[1, 3], torch.tensor(2), torch.tensor([0, 5]), True]
        for index in others + [random_index(rng, (6, 5, 4, 9)) for _ in range(200)]:
            parts = [contents({"t": file.get_slice("t")[index]}) for file in (we, they)]
            self.assertEqual(*parts, index)
        part = we.get_slice("packed")[1:3, 4:8]
        self.assertTrue(torch.equal(part.view(torch.uint8), packed.view(torch.uint8)[1:3, 2:4]))

    def test_loaded_tensors_are_ordinary_ones(self):
        theirs.save_file({"a": torch.ones(3), "b": torch.ones(5)}, self.path)
        with torch.device("meta"):
            loaded = ours.load_file(self.path, torch.device("cpu"))
        torch.nn.Parameter(loaded["a"]).sum().backward()
        loaded["a"].add_(1)
        self.assertEqual(loaded["b"].untyped_storage().nbytes(), 20)
        self.assertEqual(theirs.load(theirs.save(loaded))["a"].tolist(), [2, 2, 2])
        self.assertEqual(ours.load_file(self.path)["a"].tolist(), [1, 1, 1])
        self.assertTrue(ours.load_file(self.path, "meta")["b"].is_meta)

    def test_views_are_saved_by_their_values(self):
        grid, number = torch.arange(12.0).reshape(3, 4), torch.tensor([1 + 2j])
        tensors = {"t": grid.T, "row": grid[1], "next": grid[2], "conj": number.conj()}
        tensors["parameter"] = torch.nn.Parameter(torch.ones(2))
        for name, tensor in theirs.load(ours.save(tensors)).items():
            self.assertEqual(tensor.tolist(), tensors[name].tolist())

    def test_what_they_refuse(self):
        ones = torch.ones(4)
        for kind, tensors in [
            (RuntimeError, {"a": ones, "b": ones[1:]}),
            (ValueError, {"a": ones.to_sparse()}),
            (ValueError, {"a": [1]}),
            (ValueError, [ones]),
        ]:
            for module in (ours, theirs):
                self.assertRaises(kind, module.save_file, tensors, self.path)
        self.assertEqual(list(self.folder.iterdir()), [])
        self.assertRaises(anydma.SafetensorError, ours.load_file, self.path, "toaster")

    def test_tied_weights_both_ways(self):
        for saver, loader in ((ours, theirs), (theirs, ours)):
            saved, loaded = Tied(), Tied()
            saver.save_model(saved, self.path)
            self.assertEqual(ours.safe_open(self.path).metadata(), {"head.weight": "embed.weight"})
            self.assertEqual(loader.load_model(loaded, self.path), (set(), []))
            self.assertEqual(contents(loaded.state_dict()), contents(saved.state_dict()))
        other = torch.nn.Linear(1, 1)
        self.assertRaisesRegex(RuntimeError, "bias", ours.load_model, other, self.path)
        reports = [module.load_model(other, self.path, strict=False) for module in (ours, theirs)]
        self.assertEqual(*reports)

    def test_storage_that_has_moved_is_not_written_where_it_was(self):
        tensor = torch.zeros(2, 4, dtype=torch.uint8)
        region, layout = anydma.wrap(tensor), anydma.Layout.of(tensor)
        tensor.share_memory_()
        self.assertRaises(BufferError, anydma.copy, region, b"x")
        for view in memoryview, anydma.Region.tobytes, torch.from_dlpack:
            self.assertRaises(BufferError, view, region)
        self.assertRaises(BufferError, anydma.copy_blocks, layout, [0], layout, [1])

    def test_parameters_are_loaded_in_place_and_kept_alive(self):
        saved, loaded = Tied(), Tied()
        ours.save_model(saved, self.path)
        gate, release = self.latch()
        places = {"embed.weight": loaded.embed.weight, "head.bias": loaded.head.bias}
        op = anydma.open_model(self.path).load_into_async(places, after=gate)
        storage = torch.multiprocessing.reductions.StorageWeakRef(
            loaded.head.bias.untyped_storage()
        )
        loaded.head.bias.data = torch.zeros(6)
        self.assertFalse(storage.expired())
        release()
        op.wait()
        self.eventually(storage.expired)
        self.assertTrue(torch.equal(loaded.head.weight, saved.head.weight))


if __name__ == "__main__":
    main()
