"""Block tables, files by path, and the example that uses them."""

import array
import errno
import gc
from pathlib import Path

import numpy as np
from harness import KIB, Test, main, pattern, resizable
from samples import array_of

import anydma

EXAMPLE = Path(__file__).parents[2] / "examples/kv_cache/kv_cache.py"
I2 = np.dtype("i2")


class Blocks(Test):
    def setUp(self):
        super().setUp()
        # Three layers, with keys and values apart, of 20 blocks.
        self.cache = [array_of(I2, (2, 20, 4, 8), layer) for layer in range(3)]
        self.layout = anydma.Layout.of(*self.cache, block_axis=1)

    def test_every_kind_of_index(self):
        picks = [7, 0, 19, 7]
        expected = np.stack(self.cache)[:, :, picks]
        kinds = [np.array(picks, kind) for kind in ("i8", "i4", "u8", "u4", "u1", ">i4")]
        for indices in [*kinds, picks, array.array("l", picks), np.repeat(picks, 2)[::2]]:
            out = np.zeros(expected.shape, I2)
            anydma.copy_blocks(anydma.Layout.of(out, block_axis=2), None, self.layout, indices)
            np.testing.assert_array_equal(out, expected)

    def test_through_a_file_and_a_device_and_by_layer(self):
        file, device = anydma.open(self.folder / "blocks", "w"), anydma.alloc("emu", 20 * 6 * 64)
        on_disk = anydma.Layout([anydma.Layers(file, 64, block_stride=6 * 64, layer_count=6)], 20)
        on_device = anydma.Layout([anydma.Layers(device, 64, layer_count=6)], 20)
        anydma.copy_blocks(on_disk, range(19, -1, -1), self.layout, None)
        op = anydma.copy_blocks_async(on_device, None, on_disk, range(19, -1, -1))
        op.wait()
        self.assertEqual(op.segments(), [0] * 20)
        self.assertEqual(
            file.tobytes(), np.stack(self.cache)[:, :, ::-1].transpose(2, 0, 1, 3, 4).tobytes()
        )
        out = np.zeros_like(self.cache[1])
        anydma.copy_blocks(
            anydma.Layout.of(out, block_axis=1), None, on_device, None, src_layers=range(2, 4)
        )
        np.testing.assert_array_equal(out, self.cache[1])

    def test_bad_indices_move_nothing(self):
        out = np.zeros((3, 2, 4, 4, 8), I2)
        layout = anydma.Layout.of(out, block_axis=2)
        for code, dst, src in [
            (errno.ERANGE, [0, 1], [0, 20]),
            (errno.ERANGE, [0, -1], [0, 1]),
            (errno.EINVAL, [1, 1], [0, 1]),
        ]:
            with self.fails(code):
                anydma.copy_blocks(layout, dst, self.layout, src)
        self.assertRaises(ValueError, anydma.copy_blocks, layout, [0], self.layout, [0, 1])
        masked = np.ma.array([0, 1], mask=[0, 1])
        self.assertRaises(ValueError, anydma.copy_blocks, layout, None, self.layout, masked)
        for indices in (np.ones(2), np.ones(2, bool), [True], np.ones((1, 1), int), [0.5]):
            self.assertRaises(TypeError, anydma.copy_blocks, layout, None, self.layout, indices)
        self.assertEqual(anydma.copy_blocks(layout, [], self.layout, []).bytes, 0)
        self.assertFalse(out.any())

    def test_a_layout_stays_inside_its_tensor(self):
        part = anydma.Tensor(bytearray(100), shape=[40], offset=10)
        anydma.Layout([anydma.Layers(part, 5, layer_count=2)], 4)
        with self.fails(errno.ERANGE):
            anydma.Layout([anydma.Layers(part, 5, 1, layer_count=2)], 4)

    def test_an_op_keeps_the_memory_of_a_closed_layout_but_not_the_indices(self):
        gate, release = self.latch()
        out, indices = bytearray(8), np.array([1, 0])
        with (
            anydma.Layout([anydma.Layers(out, 4)], 2) as dst,
            anydma.Layout([anydma.Layers(bytearray(b"abcdwxyz"), 4)], 2) as src,
        ):
            anydma.copy_blocks_async(dst, None, src, indices, after=gate)
        indices[:] = 99
        gc.collect()
        self.assertFalse(resizable(out))
        release()
        self.eventually(lambda: resizable(out))
        self.assertEqual(out, b"wxyzabcd")

    def test_the_example(self):
        output = self.run_python(None, EXAMPLE, "--device", "emu", "--blocks", 64)
        self.assertIn("all as they were computed", output)


class Files(Test):
    def test_many_are_written_and_read(self):
        data, out = pattern(50 * KIB), bytearray(50 * KIB)
        paths = [self.folder / f"{i % 3}" / f"{i}" for i in range(50)]
        with anydma.Context(max_open_files=4) as context:
            for place, mode in ((data, "replace"), (out, "read")):
                segments = [(path, place, 0, i * KIB, KIB) for i, path in enumerate(paths)]
                anydma.copy_files_async(segments, mode, context=context).wait()
        self.assertEqual((out, paths[7].read_bytes()), (data, data[7 * KIB : 8 * KIB]))

    def test_a_list_goes_on_past_a_missing_file(self):
        outs = [bytearray(4) for _ in range(3)]
        paths = [self.file_with(b"abcd"), self.folder / "absent", self.file_with(b"wxyz", "last")]
        with self.fails(errno.ENOENT, "absent", FileNotFoundError) as caught:
            anydma.copy_files(zip(paths, outs, strict=True), keep_going=True)
        self.assertEqual(caught.exception.segments, [0, errno.ENOENT, 0])
        self.assertEqual((outs[0], outs[2]), (b"abcd", b"wxyz"))


if __name__ == "__main__":
    main()
