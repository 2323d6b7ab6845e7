"""anydma selftest: that it covers what it should, and that it can fail."""

from harness import WITHOUT_RUNTIMES, CliTest, main

BEHAVIOURS = {"allocate", "wrap", "lists", "dependencies", "cancel", "ranges", "threads"}


def forced_routes(report, subject):
    return {
        ",".join(check["route"])
        for check in report["checks"]
        if (check["subject"], check["check"], check["outcome"]) == (subject, "forced", "passed")
    }


class Selftest(CliTest):
    def test_text_report(self):
        lines = self.text("selftest", "host").splitlines()
        passed = [line for line in lines if line.startswith("  ok ")]
        self.assertRegex(lines[0], r"^anydma \d.* on Linux ")
        self.assertRegex(lines[-1], rf"^{len(passed)} passed, 0 failed, \d+ skipped$")
        self.assertTrue(any("file -> host" in line and "page-cache" in line for line in passed))
        self.assert_listing()

    def test_every_offered_route_and_pair_is_run(self):
        emu = "bar,p2p;bar,p2p"
        report = self.report("selftest", "emu:0", "emu:1", emu=emu)
        checks = report["checks"]
        self.assertEqual(report["passed"] + report["skipped"], len(checks))
        self.assertEqual({c["check"] for c in checks if c["subject"] == "emu:1"}, BEHAVIOURS)
        for source, destination in [("emu:0", "emu:1"), ("emu:1", "emu:0"), ("host", "emu:0")]:
            plan = self.report("explain", source, destination, "--size", "2M", emu=emu)
            offered = [plan, *[entry for entry in plan["rejected"] if entry["usable"]]]
            self.assertGreater(len(offered), 1)
            self.assertLessEqual(
                {",".join(entry["route"]) for entry in offered},
                forced_routes(report, f"{source} -> {destination}"),
            )

    def test_wrong_bytes_fail_every_check_that_moves_bytes(self):
        report = self.report("selftest", "emu:0", emu="corrupt", status=1)
        failed = [check for check in report["checks"] if check["outcome"] == "failed"]
        self.assertEqual(report["failed"], len(failed))
        self.assertLessEqual(
            BEHAVIOURS - {"allocate"} | {"planned", "forced"}, {check["check"] for check in failed}
        )
        for check in failed:
            self.assertIn("wrong bytes", check["detail"])

    def test_device_that_dies_is_reported(self):
        text = self.text("selftest", "emu:0", emu="fail-after=20", status=1)
        self.assertIn("  FAIL ", text)
        self.assertRegex(text.splitlines()[-1], r"^\d+ passed, [1-9]\d* failed, \d+ skipped$")

    def test_without_a_device_it_takes_the_real_ones(self):
        present = self.report("info", launcher=WITHOUT_RUNTIMES)["devices"]
        tested = self.report("selftest", emu="corrupt", launcher=WITHOUT_RUNTIMES)["devices"]
        self.assertEqual(
            [device["name"] for device in tested],
            [device["name"] for device in present if device["kind"] != "emulated"],
        )

    def test_scratch_folder_must_work(self):
        self.assertIn("absent", self.refusal("selftest", "host", "--scratch", "absent"))


if __name__ == "__main__":
    main()
