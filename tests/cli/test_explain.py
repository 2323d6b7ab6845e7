"""anydma explain."""

import os

from harness import DISCRETE, MIB, REACHABLE, WITHOUT_TMPFILE, CliTest, main


class Explain(CliTest):
    def setUp(self):
        super().setUp()
        self.data = self.make("a", 4 * MIB)

    def test_direct_route(self):
        self.need_direct_io()
        report = self.report("explain", "a", REACHABLE, "--no-io-uring")
        self.assertEqual((report["route"], report["direct"]), (["sync-direct"], True))
        self.assertEqual(report["size"], 4 * MIB)
        self.assertIn(["page-cache"], [entry["route"] for entry in report["rejected"]])
        self.assertIn("sync-direct (direct)", self.text("explain", "a", "host", "--no-io-uring"))

    def test_staged_route_comes_with_reasons(self):
        report, text = self.report("explain", "a", DISCRETE), self.text("explain", "a", DISCRETE)
        self.assertEqual((report["route"][-1], report["direct"]), ("device-upload", False))
        self.assertTrue(report["rejected"])
        for entry in [report, *report["rejected"]]:
            self.assertTrue(entry["reason"])
            self.assertIn(entry["reason"], text)
            self.assertIn(",".join(entry["route"]), text)

    def test_no_route_is_a_failure_with_the_reasons(self):
        report = self.report("explain", "a", DISCRETE, "--direct-only", status=1)
        self.assertEqual((report["route"], report["direct"]), ([], False))
        text = self.text("explain", "a", DISCRETE, "--direct-only", status=1)
        self.assertTrue(report["rejected"])
        for entry in report["rejected"]:
            self.assertIn(entry["reason"], text)

    def test_an_empty_file_and_a_file_onto_itself(self):
        self.make("empty", 0)
        self.assertEqual(self.report("explain", "empty", "host")["size"], 0)
        self.assertIn("same file", self.report("explain", "a", "./a", status=1)["error"])

    def test_options_steer_the_planner(self):
        self.need_direct_io()
        self.assertGreater(len(self.report("explain", "a", "host", "--staged")["route"]), 1)
        for options in [["--route", "page-cache"], ["--costs", "page-cache=0us+1000G"]]:
            self.assertEqual(self.report("explain", "a", "host", *options)["route"], ["page-cache"])

    def test_ranges_agree_with_single_sizes(self):
        words = ["explain", "host", "emu:0", "--costs", "cpu-copy=1us+1G,device-upload=50us+10G"]
        ranges = self.report(*words, emu="bar")["ranges"]
        self.assertEqual([span["route"] for span in ranges], [["cpu-copy"], ["device-upload"]])
        self.assertEqual((ranges[0]["min_bytes"], ranges[1]["max_bytes"]), (1, None))
        boundary = ranges[1]["min_bytes"]
        self.assertEqual(ranges[0]["max_bytes"], boundary - 1)
        for size, span in [(boundary - 4096, ranges[0]), (boundary, ranges[1])]:
            report = self.report(*words, "--size", str(size), emu="bar")
            self.assertEqual(report["route"], span["route"])
            self.assertNotIn("ranges", report)
        self.assertRegex(self.text(*words, emu="bar"), r"from 1 B +cpu-copy.*\n +from .* KiB +dev")

    def test_size_may_exceed_the_device_and_the_file(self):
        self.assertTrue(self.report("explain", "a", "emu", "--size=1T", emu="memory=8M")["route"])

    def test_no_file_is_created_or_changed(self):
        os.mkdir("folder")
        before = os.stat("a")
        for launcher in [[], [WITHOUT_TMPFILE]]:
            for destination in ["a", "new", "folder", "folder/new"]:
                self.assertTrue(self.report("explain", "host", destination, launcher=launcher))
        self.assert_listing("a", "folder")
        self.assertEqual(os.listdir("folder"), [])
        self.assertEqual(os.stat("a").st_ctime_ns, before.st_ctime_ns)
        self.assert_holds("a", self.data)

    def test_bad_places(self):
        os.mkfifo("pipe")
        self.assertIn("absent for reading: No such file", self.refusal("explain", "absent", "host"))
        self.assertIn("absent/b: No such file", self.refusal("explain", "a", "absent/b"))
        self.assertIn("is a folder", self.refusal("explain", ".", "host"))
        self.assertIn("pipe", self.refusal("explain", "pipe", "host"))
        self.assertIn("pipe", self.refusal("explain", "host", "pipe"))


if __name__ == "__main__":
    main()
