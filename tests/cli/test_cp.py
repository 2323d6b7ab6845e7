"""anydma cp: the bytes, the legs and what it prints."""

import os
import re
import subprocess
import sys
import unittest
from pathlib import Path

from harness import DISCRETE, KIB, MIB, REACHABLE, TIMEOUT, CliTest, evict, main

# A child starts with the peak of whoever forked it, so the command gets a small parent.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def via(*devices):
    return [f"--via={device}" for device in devices]


class Bytes(CliTest):
    def test_awkward_sizes(self):
        for size in [0, 1, 511, 4095, 4097, MIB + 1, 4 * MIB, 4 * MIB + 1, 7 * MIB - 1]:
            data = self.make("a", size)
            for devices in [[], ["host"], [DISCRETE], [REACHABLE, DISCRETE, DISCRETE]]:
                with self.subTest(size=size, devices=devices):
                    report = self.report("cp", "a", "b", "--verify", *via(*devices))
                    self.assert_holds("b", data)
                    self.assertEqual((report["bytes"], report["verified"]), (size, True))
                    stops = [leg["source"] for leg in report["legs"]]
                    self.assertEqual(stops, ["a", *devices])
                    for leg in report["legs"]:
                        self.assert_run(leg, size)

    def test_window_is_reused(self):
        data = self.make("a", 45 * MIB + 7)
        for options in [
            via(DISCRETE),
            [*via(DISCRETE), "--staging", "64k", "--no-io-uring"],
            [*via(DISCRETE, REACHABLE), "--durable"],
            via(*["host"] * 16),
        ]:
            with self.subTest(options):
                self.assertFalse(self.report("cp", "a", "b", *options)["verified"])
                self.assert_holds("b", data)
                os.remove("b")

    def test_window_fits_a_small_device(self):
        data = self.make("a", 45 * MIB)
        self.anydma("cp", "a", "b", "--via", "emu", emu="memory=33M")
        self.assert_holds("b", data)

    @unittest.skipIf(os.environ["ANYDMA_TEST_SANITIZE"], "a sanitizer has memory of its own")
    def test_memory_does_not_grow_with_the_file(self):
        peaks = []
        for size in [64 * MIB, 320 * MIB]:
            with open("a", "wb") as file:
                file.truncate(size)
            words = ["cp", "a", "b", "--verify", *via(DISCRETE)]
            peaks.append(int(self.text(*words, launcher=[sys.executable, "-c", PEAK_MEMORY])) * KIB)
        self.assertLess(peaks[1], 96 * MIB)
        self.assertLess(peaks[1] - peaks[0], 8 * MIB)


class Routes(CliTest):
    def test_direct_only_with_any_tail(self):
        self.need_direct_io()
        for size in [4 * MIB + 1, 8 * MIB + 4097, 6 * MIB - 1, 32 * MIB + 511]:
            data = self.make("a", size)
            report = self.report("cp", "a", "b", "--direct-only", *via(REACHABLE))
            self.assert_holds("b", data)
            for leg in report["legs"]:
                self.assertTrue(leg["direct"])
                self.assertGreater(leg["direct_bytes"], size - 4096)

    def test_direct_only_refuses_before_copying(self):
        self.make("a", MIB)
        report = self.report("cp", "a", "b", "--direct-only", *via(DISCRETE), status=1)
        self.assertIn(f"a to {DISCRETE}", report["error"])
        self.assertEqual(report["error"].count("cannot copy"), 1)
        self.assertEqual(report["bytes"], 0)
        self.assertTrue(report["legs"][0]["rejected"])
        self.assert_listing("a")

    def test_staged_applies_to_every_leg(self):
        self.make("a", 5 * MIB)
        for leg in self.report("cp", "a", "b", "--staged", *via(REACHABLE))["legs"]:
            self.assertEqual((leg["staged_bytes"], leg["direct"]), (5 * MIB, False))

    def test_route_for_all_legs_or_for_each(self):
        self.need_direct_io()
        data = self.make("a", MIB)
        for routes, expected in [
            (["page-cache"], [["page-cache"], ["page-cache"]]),
            (["sync-direct", "page-cache"], [["sync-direct"], ["page-cache"]]),
            (["page-cache", "auto"], [["page-cache"], ["sync-direct"]]),
        ]:
            options = [f"--route={route}" for route in routes]
            report = self.report("cp", "a", "b", "--no-io-uring", *via("host"), *options)
            self.assertEqual([leg["route"] for leg in report["legs"]], expected)
            self.assert_holds("b", data)

    def test_route_that_does_not_fit_names_the_destination(self):
        self.make("a", MIB)
        routes = ["--route=auto", "--route=cpu-copy"]
        self.assertIn("wanted.bin", self.refusal("cp", "a", "wanted.bin", *via("host"), *routes))
        self.assert_listing("a")

    def test_plain_copy_loads_no_runtime(self):
        self.make("a", 10)
        _, errors = self.anydma("cp", "a", "b", launcher=["env", "LD_DEBUG=files"])
        self.assertIn(b"libanydma", errors)
        self.assertEqual(re.findall(rb"file=(libOpenCL\S*|libvulkan\S*)", errors), [])

    def test_legs_overlap(self):
        self.make("a", 24 * MIB)
        report = self.report("cp", "a", "b", "--via", "emu", emu="rate=100M")
        self.assertGreater(sum(leg["seconds"] for leg in report["legs"]), 1.3 * report["seconds"])


class Streams(CliTest):
    def test_pipes_at_either_end(self):
        os.symlink("/proc/self/fd/1", "stdout")
        for size in [0, 10, 35 * MIB + 1]:
            data = self.make("a", size)
            for options in [[], via(DISCRETE)]:
                with self.subTest(size=size, options=options):
                    report = self.report("cp", "/dev/stdin", "b", *options, feed=data)
                    self.assert_holds("b", data)
                    self.assert_run(report["legs"][0], size)
                    self.assertEqual(report["legs"][0]["staged_bytes"], size)
                    self.assertTrue(self.anydma("cp", "a", "stdout", "-v", *options)[0] == data)
                    output, _ = self.anydma("cp", "/dev/stdin", "stdout", *options, feed=data)
                    self.assertTrue(output == data)

    def test_pipe_to_pipe_passes_on_what_has_arrived(self):
        process = self.start(
            "cp", "/dev/stdin", "/proc/self/fd/1", stdin=subprocess.PIPE, bufsize=0
        )
        for line in [b"one\n", b"two\n"]:
            process.stdin.write(line)
            self.assertEqual(process.stdout.readline(), line)
        process.stdin.close()
        self.assertEqual(process.wait(TIMEOUT), 0)

    def test_files_whose_size_lies(self):
        for path in ["/proc/version", "/sys/devices/system/cpu/possible"]:
            data = Path(path).read_bytes()
            self.assertNotEqual(os.stat(path).st_size, len(data))
            self.assertTrue(self.report("cp", path, "./", "--verify", *via(DISCRETE))["verified"])
            self.assert_holds(os.path.basename(path), data)

    def test_what_a_stream_cannot_do(self):
        self.make("a", 10)
        self.make("empty", 0)
        self.assertIn("stream", self.refusal("cp", "/dev/stdin", "b", "--direct-only", feed=b"x"))
        self.assertIn("read back", self.refusal("cp", "a", "/proc/self/fd/1", "--verify"))
        self.assertIn("--json", self.report("cp", "a", "/proc/self/fd/1", status=2)["error"])
        self.assert_listing("a", "empty")
        self.anydma("cp", "empty", "b", "--direct-only")


class Printing(CliTest):
    def test_quiet_by_default(self):
        self.make("a", MIB)
        self.assertEqual(self.anydma("cp", "a", "b", "--verify", *via(DISCRETE)), (b"", b""))

    def test_verbose_gives_route_speed_and_reason(self):
        self.make("a", MIB)
        legs = self.report("cp", "a", "b", *via(DISCRETE))["legs"]
        evict("a")
        output, errors = self.anydma("cp", "a", "b", "--verify", "-v", *via(DISCRETE))
        text = output.decode()
        self.assertEqual(errors, b"")
        for leg in legs:
            route = ",".join(leg["route"])
            self.assertRegex(text, f"{leg['source']} -> {leg['destination']}: {route}, .*B/s")
            self.assertTrue(leg["reason"])
            self.assertIn(leg["reason"], text)
        self.assertIn("verified", text)

    def test_progress_bar_on_a_terminal(self):
        self.make("a", 12 * MIB)
        screen = self.on_terminal("cp", "a", "b", "--via", "emu", "--verify", emu="rate=20M")
        shares = [int(share) for share in re.findall(r"\rcopying +(\d+)% \[", screen)]
        self.assertEqual(shares, sorted(shares))
        self.assertEqual((shares[0], shares[-1]), (0, 100))
        self.assertGreater(len(set(shares)), 2)
        self.assertIn("\rverifying", screen)
        self.assertRegex(screen, r"\r +\ra -> emu:0: ")


if __name__ == "__main__":
    main()
