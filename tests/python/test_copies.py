"""Devices, regions, blocking copies, explain and errors."""

import array
import ctypes
import errno
import gzip
import lzma
import mmap
import os
import pickle
import random

import numpy as np
from harness import KIB, MIB, Test, main, pattern, resizable

import anydma


class Devices(Test):
    def test_a_device_is_found_by_any_spelling(self):
        with anydma.Context(emu="plain;pinnable,mapped,memory=64M,pci=0000:03:00.0") as context:
            device = anydma.find_device("EMU:1", context=context)
            self.assertEqual(
                (device.name, device.kind, device.memory_bytes, device.pci_address),
                ("emu:1", "emulated", 64 * MIB, "0000:03:00.0"),
            )
            self.assertLessEqual({"pinnable", "cpu-mapped"}, device.traits)
            self.assertEqual(anydma.alloc(device, 1, context=context).device, "emu:1")

    def test_the_machine_is_listed(self):
        self.assertIn("host", [device.name for device in anydma.devices()])
        self.assertIn(("storage", "io_uring"), [(f.topic, f.subject) for f in anydma.survey()])
        for node in anydma.pci_tree():
            self.assertEqual(node.depth == 0, node.kind == "host-bridge")

    def test_a_missing_device_is_an_error(self):
        with self.fails(errno.ENODEV, "emu:9"):
            anydma.alloc("emu:9", 1)
        with self.fails(errno.EINVAL):
            anydma.find_device("toaster")


class Copies(Test):
    def test_any_offsets_between_any_places(self):
        rng = random.Random(1)
        size = 2 * MIB
        data = pattern(size)
        sources = [data, anydma.open(self.file_with(data)), anydma.alloc("emu:0", size)]
        anydma.copy(sources[2], data)
        for src in sources:
            for length in (0, 1, 4097, MIB + 1):
                file = anydma.open(self.file_with(bytes(size), "out"), "r+")
                for dst in (anydma.wrap(bytearray(size)), file, anydma.alloc("emu:1", size)):
                    at, start = rng.randrange(size - length), rng.randrange(size - length)
                    anydma.copy(dst, bytes(size))
                    result = anydma.copy(dst, src, length, dst_offset=at, src_offset=start)
                    self.assertEqual((result.bytes, result.errno), (length, 0))
                    expected = bytes(at) + data[start : start + length] + bytes(size - at - length)
                    self.assertTrue(dst.tobytes() == expected)

    def test_every_kind_of_buffer(self):
        data = pattern(8 * KIB)
        with mmap.mmap(-1, len(data)) as mapping:
            for place in (
                bytearray(len(data)),
                memoryview(bytearray(len(data) + 3))[3:],
                array.array("d", bytes(len(data))),
                (ctypes.c_int * 2048)(),
                np.zeros((4, 16, 32), "f4"),
                np.zeros(1024, [("a", "i4"), ("b", "f4")]),
                mapping,
            ):
                anydma.copy(place, data)
                back = bytearray(len(data))
                anydma.copy(back, place)
                self.assertEqual((bytes(place), back), (data, data))

    def test_what_is_not_plain_writable_bytes_is_refused(self):
        grid = np.zeros((4, 4), "u1")
        for place in (grid.T, grid[:, :2], grid[::-1], np.array([None, None])):
            with self.assertRaises(BufferError):
                anydma.copy(place, b"x")
        with self.fails(errno.EBADF, "read-only"):
            anydma.copy(b"abcd", b"wxyz")
        with self.assertRaisesRegex(TypeError, "anydma.open"):
            anydma.copy(grid, "weights.bin")
        with self.assertRaisesRegex(ValueError, "masked"):
            anydma.copy(grid, np.ma.array([1, 2], "u1", mask=[0, 1]))
        self.assertFalse(grid.any())

    def test_bad_arguments(self):
        dst = bytearray(4)
        for kind, arguments in [
            (ValueError, {"length": -1}),
            (ValueError, {"src_offset": -1}),
            (ValueError, {"timeout": -1}),
            (ValueError, {"priority": "urgent"}),
            (TypeError, {"length": 1.5}),
            (TypeError, {"direct": True}),
            (TypeError, {"after": [3]}),
            (anydma.Error, {"length": 1 << 64}),
            (anydma.Error, {"dst_offset": 1}),
        ]:
            with self.subTest(arguments), self.assertRaises(kind):
                anydma.copy(dst, b"abcd", **arguments)
        with self.assertRaises(ValueError):
            anydma.alloc("host", -1)
        with self.assertRaisesRegex(ValueError, "pinnable"):
            anydma.alloc("host", 1, traits=["fast"])
        self.assertEqual(dst, bytes(4))

    def test_a_list_gathers(self):
        data, out = pattern(64 * KIB), bytearray(64 * KIB)
        order = random.Random(2).sample(range(64), 64)
        with anydma.open(self.file_with(data)) as file:
            anydma.copy_list((out, i * KIB, file, j * KIB, KIB) for i, j in enumerate(order))
        self.assertEqual(out, b"".join(data[j * KIB : (j + 1) * KIB] for j in order))

    def test_options_reach_the_library(self):
        device, data = anydma.alloc("emu:0", MIB), pattern(MIB)
        file = anydma.open(self.file_with(data))
        with self.fails(errno.ENOTSUP):
            anydma.copy(device, file, direct_only=True)
        self.assertEqual(anydma.copy(bytearray(MIB), data, staged=True).staged_bytes, MIB)
        forced = ("cpu-copy", "device-upload")
        self.assertEqual(anydma.copy(device, data, route=forced, priority="high").route, forced)

    def test_explain_agrees_with_the_copy(self):
        first, second = anydma.alloc("emu:0", MIB), anydma.alloc("emu:1", MIB)
        plan = anydma.explain(second, first)
        self.assertEqual(plan.chosen.hops, anydma.copy(second, first).route)
        self.assertTrue(plan.rejected and all(route.reason for route in plan.rejected))
        self.assertIsNone(anydma.explain(second, first, 1 << 40, direct_only=True).chosen)

    def test_statistics_count(self):
        with anydma.Context(staging_bytes=MIB, io_uring=False) as context:
            anydma.copy(bytearray(2 * MIB), bytes(2 * MIB), staged=True, context=context)
            self.assertEqual(context.stats().staging_bytes, MIB)
            self.assertEqual(context.stats().staged_bytes, 2 * MIB)


class Files(Test):
    def test_modes(self):
        path = self.file_with(b"old contents")
        with self.fails(errno.EBADF):
            anydma.copy(anydma.open(path), b"x")
        anydma.copy(anydma.open(path, "r+"), b"new")
        self.assertEqual(path.read_bytes(), b"new contents")
        with anydma.open(str(path), "wb") as file:
            anydma.copy(file, b"grown", dst_offset=2, durable=True)
            self.assertEqual(file.size, 7)
        self.assertEqual(path.read_bytes(), b"\0\0grown")
        self.assertRaises(FileExistsError, anydma.open, path, "x")
        self.assertRaises(ValueError, anydma.open, path, "a")

    def test_a_file_object_is_flushed_and_stays_open(self):
        with open(self.folder / "buffered", "w+b") as file:
            file.write(b"not yet written")
            with anydma.open(file) as region:
                self.assertEqual(region.tobytes(), b"not yet written")
            self.assertEqual(os.lseek(file.fileno(), 0, os.SEEK_CUR), 15)

    def test_a_compressed_file_object_is_not_taken_for_its_file(self):
        for module in gzip, lzma:
            for mode in "wb", "rb", "rt":
                with (
                    module.open(self.folder / "packed", mode) as file,
                    self.assertRaisesRegex(TypeError, "as they are"),
                ):
                    anydma.open(file)

    def test_no_two_reads_share_a_huge_page(self):
        data = pattern(7 * MIB)
        with anydma.Context() as context:
            memory = anydma.alloc("host", 8 * MIB, context=context)
            if memory.info().page_size != 2 * MIB:
                self.skipTest("this kernel has no transparent huge pages of 2 MiB")
            file = anydma.open(self.file_with(data), context=context)
            anydma.copy(memory, file, dst_offset=MIB)
            self.assertEqual(context.stats().chunks, 4)
            self.assertTrue(bytes(memory)[MIB:] == data)

    def test_a_fifo_is_refused_at_once(self):
        os.mkfifo(self.folder / "fifo")
        with self.fails(errno.ESPIPE):
            anydma.open(self.folder / "fifo")


class Errors(Test):
    def test_they_are_pythons_own_classes_too(self):
        with self.fails(errno.EISDIR, kind=IsADirectoryError):
            anydma.open(self.folder)
        with self.fails(errno.ENOENT, "absent", FileNotFoundError) as caught:
            anydma.open_model(os.fsencode(self.folder) + b"/absent\xff")
        again = pickle.loads(pickle.dumps(caught.exception))
        self.assertEqual((type(again), again.args), (type(caught.exception), caught.exception.args))

    def test_a_failed_op_has_its_result(self):
        with anydma.Context(emu="fail-after=1") as context:
            device = anydma.alloc("emu", 16, context=context)
            with self.fails(errno.ENODEV) as caught:
                for _ in range(3):
                    anydma.copy(device, bytes(16))
        self.assertEqual(caught.exception.native_code, 1001)
        self.assertEqual(pickle.loads(pickle.dumps(caught.exception)).result.total_bytes, 16)

    def test_an_exception_holds_no_view(self):
        dst = bytearray(MIB)
        for arguments in ({"length": 2 * MIB}, {"route": "device-upload"}):
            try:
                anydma.copy(dst, bytes(MIB), **arguments)
                self.fail("it was not refused")
            except anydma.Error:
                self.assertTrue(resizable(dst))

    def test_what_is_closed_says_so(self):
        with anydma.Context() as context:
            region = anydma.alloc("host", 4, context=context)
            with anydma.alloc("host", 4, context=context) as closed:
                pass
            with self.fails(errno.EBADF, "region has been closed"):
                anydma.copy(closed, region)
        with self.fails(errno.ESHUTDOWN):
            anydma.copy(region, b"abcd")


if __name__ == "__main__":
    main()
