"""anydma bench. These check what it does and reports, never how fast."""

import ctypes
import mmap
import os
from pathlib import Path

from harness import DISCRETE, KIB, MIB, CliTest, main


def resident_share(name):
    """How much of a file is in the page cache."""
    with open(name, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        pages = (ctypes.c_ubyte * (len(mapping) // mmap.PAGESIZE))()
        start = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
        if ctypes.CDLL(None).mincore(ctypes.c_void_p(start), ctypes.c_size_t(len(mapping)), pages):
            raise OSError("mincore failed")
    return sum(page & 1 for page in pages) / len(pages)


class Bench(CliTest):
    def test_size_is_the_files_or_given(self):
        self.make("a", 3 * MIB + 1)
        self.assert_run(self.report("bench", "a", DISCRETE), 3 * MIB + 1)
        report = self.report("bench", "a", "host", "--size", "1M")
        self.assert_run(report, MIB)
        self.assertAlmostEqual(report["bytes_per_second"] * report["seconds"], MIB, delta=1)
        self.assertNotIn("iops", report)
        self.assertIn("only 3145729", self.refusal("bench", "a", "host", "--size", "4M"))

    def test_default_size_is_named_when_it_does_not_fit(self):
        self.assertIn("256 MiB on emu:0", self.refusal("bench", "emu", "host", emu="memory=8M"))

    def test_time_covers_the_whole_pass(self):
        report = self.report("bench", "host", "emu", "--size", "4M", emu="rate=40M")
        self.assertEqual(report["route"], ["device-upload"])
        self.assertGreater(report["seconds"], 0.09)

    def test_blocks_cover_every_byte(self):
        data = self.make("a", MIB + 100)
        for options, block in [
            (["--block", "64k"], 64 * KIB),
            (["--block", "1000", "--random"], 1000),
            (["--random"], 4 * KIB),
            (["--block", "1G"], len(data)),
        ]:
            with self.subTest(options):
                report = self.report("bench", "a", "b", *options)
                self.assert_run(report, len(data))
                self.assert_holds("b", data)
                self.assertEqual(report["block"], block)
                self.assertEqual(report["blocks"], -(-len(data) // block))
                self.assertAlmostEqual(report["iops"] * report["seconds"], report["blocks"], 2)
                os.remove("b")
        self.assertIn("IOPS", self.text("bench", "a", "host", "--random"))

    def test_existing_file_needs_force(self):
        data = self.make("a", 2 * MIB)
        self.assertIn("--force", self.refusal("bench", "host", "a", "--size", "1M"))
        self.assertIn("same file", self.refusal("bench", "a", "a", "--force"))
        self.assert_holds("a", data)
        self.assert_run(self.report("bench", DISCRETE, "a", "--size", "1M", "--force"), MIB)
        written = Path("a").read_bytes()
        self.assertEqual(len(written), MIB)
        self.assertNotEqual(written[:64], data[:64])
        self.assertLess(written.count(0), MIB // 100)

    def test_block_device_needs_force(self):
        device, data = self.loop_device(MIB)
        self.assertIn("--force", self.refusal("bench", "host", device, "--size", "1M"))
        self.assertIn("too small", self.refusal("bench", "host", device, "--size=2M", "--force"))
        self.assert_holds(device, data)
        self.assert_run(self.report("bench", device, "host"), MIB)

    def test_page_cache_is_left_alone_unless_cold(self):
        self.need_direct_io()
        self.make("a", 8 * MIB)
        self.assertTrue(self.report("bench", "a", "host")["direct"])
        self.assertEqual(resident_share("a"), 0)
        Path("a").read_bytes()
        self.assertEqual(self.report("bench", "a", "host")["cached_bytes"], 8 * MIB)
        self.assertEqual(self.report("bench", "a", "host", "--cold")["direct_bytes"], 8 * MIB)
        self.assertEqual(resident_share("a"), 0)

    def test_route_options(self):
        self.make("a", 2 * MIB)
        self.assertEqual(self.report("bench", "a", "host", "--staged")["staged_bytes"], 2 * MIB)
        report = self.report("bench", "a", "host", "--route", "page-cache")
        self.assertEqual(report["cached_bytes"], 2 * MIB)
        report = self.report("bench", DISCRETE, "b", "--size=1M", "--direct-only", status=1)
        self.assertEqual((report["bytes"], report["direct"]), (0, False))
        self.assertTrue(report["rejected"])
        self.assert_listing("a")

    def test_nothing_to_time(self):
        self.make("empty", 0)
        os.mkfifo("pipe")
        self.assertIn("is empty", self.refusal("bench", "empty", "host"))
        self.assertIn("pipe", self.refusal("bench", "pipe", "host"))
        self.assertIn("pipe", self.refusal("bench", "host", "pipe", "--size", "4k"))


if __name__ == "__main__":
    main()
