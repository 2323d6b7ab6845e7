"""anydma.numpy, against the safetensors package."""

import errno
import gc
import inspect
import json
import random
import struct

import numpy as np
import safetensors
import safetensors.numpy as theirs
from harness import Test, main
from samples import EXTRA, PLAIN, array_of, arrays_of, contents, random_index

import anydma
import anydma.numpy as ours


def as_they_read(path):
    """Their numpy module has no fp8, but their parser does."""
    return {
        name: (view["dtype"], tuple(view["shape"]), bytes(view["data"]))
        for name, view in safetensors.deserialize(path.read_bytes())
    }


class DropIn(Test):
    def setUp(self):
        super().setUp()
        self.path = self.folder / "model.safetensors"

    def test_the_arguments_are_theirs(self):
        def parameters(function):
            return [
                (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
            ]

        for name in ("load", "load_file", "save", "save_file"):
            self.assertEqual(parameters(getattr(ours, name)), parameters(getattr(theirs, name)))
        public = {name for name in dir(safetensors.safe_open) if not name.startswith("_")}
        self.assertLessEqual(public, set(dir(anydma.safe_open)))

    def test_we_read_what_they_save(self):
        arrays = arrays_of(PLAIN + EXTRA)
        theirs.save_file(arrays, self.path)
        loaded = ours.load_file(self.path)
        self.assertEqual(contents(loaded), contents(arrays))
        self.assertTrue(
            all(each.flags.writeable and each.flags.aligned for each in loaded.values())
        )
        theirs.save_file(arrays_of(PLAIN), self.path)
        self.assertEqual(
            list(contents(ours.load_file(self.path)).items()),
            list(contents(theirs.load_file(self.path)).items()),
        )

    def test_they_read_what_we_save(self):
        arrays, metadata = arrays_of(PLAIN + EXTRA), {"format": "np", 'a"\n': "é\0"}
        ours.save_file(arrays, self.path, metadata)
        theirs.save_file(arrays, self.folder / "theirs")
        self.assertEqual(as_they_read(self.path), as_they_read(self.folder / "theirs"))
        self.assertEqual(safetensors.safe_open(self.path, "np").metadata(), metadata)
        self.assertEqual(ours.safe_open(self.path).metadata(), metadata)

    def test_bytes_in_and_out(self):
        arrays = arrays_of(PLAIN)
        self.assertEqual(contents(theirs.load(ours.save(arrays))), contents(arrays))
        self.assertEqual(contents(ours.load(theirs.save(arrays))), contents(arrays))
        self.assertEqual(ours.load(ours.save({})), {})

    def test_any_layout_is_saved_by_its_values(self):
        grid = np.arange(12, dtype="i4").reshape(3, 4)
        arrays = {"t": grid.T, "cut": grid[:, 1::2], "big": grid.astype(">i4"), "one": np.int8(3)}
        ours.save_file(arrays, self.path)
        for name, array in theirs.load_file(self.path).items():
            self.assertEqual(array.tolist(), arrays[name].tolist())

    def test_safe_open_lists_as_theirs(self):
        theirs.save_file({"b": np.ones(2), "a": np.ones(3, "u1"), "é": np.ones(1, "f4")}, self.path)
        with (
            anydma.safe_open(self.path, "np") as we,
            safetensors.safe_open(self.path, "np") as they,
        ):
            for method in ("keys", "offset_keys", "metadata"):
                self.assertEqual(getattr(we, method)(), getattr(they, method)())
            for name in they.keys():
                np.testing.assert_array_equal(
                    we.get_tensor(name), they.get_tensor(name), strict=True
                )
                self.assertEqual(we.get_slice(name).get_shape(), they.get_slice(name).get_shape())
                self.assertEqual(we.get_slice(name).get_dtype(), they.get_slice(name).get_dtype())

    def test_slices_follow_numpy_even_after_the_block(self):
        array = array_of(np.dtype("i2"), (6, 5, 4, 9))
        theirs.save_file({"t": array}, self.path)
        with ours.safe_open(self.path) as file:
            lazy = file.get_slice("t")
        rng = random.Random(3)
        others = [2, np.int64(-1), ..., [3, 1], slice(None, None, -2), (0, array[0, :, 0, 0] > 0)]
        for index in others + [random_index(rng, array.shape) for _ in range(200)]:
            np.testing.assert_array_equal(lazy[index], array[index], str(index), strict=True)
        for index in (6, (0, -6), (0, 0, 0, 0, 0), (..., ...)):
            with self.assertRaises(anydma.SafetensorError) as caught:
                lazy[index]
            self.assertIsInstance(caught.exception, IndexError)

    def test_data_at_an_odd_offset_is_aligned(self):
        header = json.dumps({"t": {"dtype": "F64", "shape": [3], "data_offsets": [0, 24]}})
        header += " " * (1 - len(header) % 2)
        self.path.write_bytes(
            struct.pack(f"<Q{len(header)}s3d", len(header), header.encode(), 1, 2, 3)
        )
        array = ours.load_file(self.path)["t"]
        self.assertEqual((array.tolist(), array.ctypes.data % 8), ([1, 2, 3], 0))

    def test_arrays_outlive_everything_and_can_replace_their_file(self):
        arrays = arrays_of(PLAIN)
        ours.save_file(arrays, self.path)
        loaded = ours.load_file(self.path)
        anydma.default_context().close()
        gc.collect()
        ours.save_file(loaded, self.path)
        self.assertEqual(contents(theirs.load_file(self.path)), contents(arrays))
        self.path.unlink()
        self.assertEqual(contents(loaded), contents(arrays))

    def test_a_forked_worker_goes_on_reading(self):
        ours.save_file({"t": np.arange(5)}, self.path)
        with ours.safe_open(self.path) as file:
            self.in_child(lambda: self.assertEqual(file.get_slice("t")[1:3].tolist(), [1, 2]))

    def test_a_forked_worker_does_not_read_the_next_checkpoint(self):
        def read():
            with self.fails(errno.ESTALE, "has changed"):
                file.get_tensor("t")

        ours.save_file({"t": np.arange(5)}, self.path)
        with ours.safe_open(self.path) as file:
            ours.save_file({"t": -np.arange(5)}, self.path)
            self.in_child(read)
            self.assertEqual(file.get_tensor("t").tolist(), [0, 1, 2, 3, 4])

    def test_masked_elements_are_not_saved_as_data(self):
        with self.assertRaisesRegex(ValueError, "masked"):
            ours.save_file({"t": np.ma.array([1, 999], mask=[0, 1])}, self.path)
        ours.save_file({"t": np.ma.array([1, 2], mask=[0, 0])}, self.path)
        self.assertEqual(ours.load_file(self.path)["t"].tolist(), [1, 2])

    def test_an_index_of_a_packed_type_never_counts_bytes(self):
        header = json.dumps({"t": {"dtype": "F4", "shape": [3, 4], "data_offsets": [0, 6]}})
        self.path.write_bytes(struct.pack("<Q", len(header)) + header.encode() + b"abcdef")
        with ours.safe_open(self.path) as file:
            packed = file.get_slice("t")
            self.assertEqual(packed[1:3, 2:4].tobytes(), b"df")
            for index in [2, 0], np.s_[[2, 0], :], np.s_[::-2, ...]:
                self.assertEqual(packed[index].tobytes(), b"efab")
            self.assertEqual(packed[[True, False, True]].tobytes(), b"abef")
            mask = np.ones((3, 2), bool)
            refused = np.s_[[1, 2], 2:4], np.s_[..., [0]], np.s_[:, ::-1, None]
            for index in *refused, np.s_[[1, 2], 0:2, ...], mask, mask.tolist():
                with self.assertRaisesRegex(IndexError, "packed"):
                    packed[index]

    def test_errors(self):
        self.assertRaises(FileNotFoundError, ours.load_file, self.path)
        ours.save_file({"t": np.arange(5)}, self.path)
        whole = self.path.read_bytes()
        for code, call in [
            (errno.EBADMSG, lambda: ours.load(whole[:-1])),
            (errno.EBADMSG, lambda: ours.load(b"<!DOCTYPE html><html></html>")),
            (errno.ENOENT, lambda: ours.safe_open(self.path).get_tensor("u")),
            (errno.EINVAL, lambda: ours.safe_open(self.path, device="cuda")),
            (errno.EINVAL, lambda: anydma.safe_open(self.path, "cobol")),
            (errno.EINVAL, lambda: ours.load_file(self.path, backend="fast")),
            (errno.EINVAL, lambda: ours.save_file({"t": np.ones(1, "c16")}, self.path)),
            (errno.EINVAL, lambda: ours.save_file({"__metadata__": np.ones(1)}, self.path)),
        ]:
            with self.fails(code, kind=anydma.SafetensorError):
                call()
        self.assertRaises(TypeError, ours.save_file, {}, self.path, {"step": 1})
        self.assertRaises(ValueError, ours.save_file, {"t": [1]}, self.path)
        with ours.safe_open(self.path) as file:
            pass
        self.assertRaises(anydma.SafetensorError, file.keys)
        self.assertEqual([each.read_bytes() for each in self.folder.iterdir()], [whole])


if __name__ == "__main__":
    main()
