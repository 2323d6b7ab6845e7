"""anydma info."""

import os
from pathlib import Path

from harness import DISCRETE, REACHABLE, WITHOUT_RUNTIMES, CliTest, drop_privileges, main

SWITCH_MACHINE = Path(__file__).resolve().with_name("switch.xml")
SWITCH_TREE = """
  host bridge, NUMA node 0
  |- 0000:00:01.0 root port [1111:0001]
  |  `- 0000:01:00.0 switch [2222:0001]
  |     |- 0000:02:00.0 switch port [2222:0001]
  |     |  `- 0000:03:00.0 GPU [3333:0001], 16.00 GB/s [emu:0]
  |     `- 0000:02:01.0 switch port [2222:0001]
  |        `- 0000:04:00.0 NVMe drive [4444:0001], 4.00 GB/s
  `- 0000:00:02.0 NIC [5555:0001]
"""


class Info(CliTest):
    def test_devices_have_their_flags(self):
        report = self.report("info")
        devices = {device["name"]: device for device in report["devices"]}
        self.assertEqual(report["kernel"], os.uname().release)
        self.assertIn("pinnable", devices["host"]["traits"])
        self.assertIn("pinnable", devices[REACHABLE]["traits"])
        self.assertNotIn("cpu-mapped", devices[DISCRETE]["traits"])
        self.assertEqual(devices[DISCRETE]["memory_bytes"], 1 << 30)
        self.assertNotEqual(devices[report["auto"]]["kind"], "emulated")
        self.assert_listing()

    def test_text_has_all_that_json_has(self):
        report, text = self.report("info"), self.text("info")
        for device in report["devices"]:
            self.assertIn(f"  {device['name']} ", text)
        for finding in report["findings"]:
            self.assertIn(f"  {finding['subject']} ", text)
            self.assertIn(finding["remedy"] or "", text)
        for node in report["pcie"]:
            self.assertIn(node["pci_address"] or "", text)

    def test_tree_is_drawn(self):
        # Without the machine's own devices, which could have the same addresses.
        launcher = [*WITHOUT_RUNTIMES, f"HWLOC_XMLFILE={SWITCH_MACHINE}"]
        options = {"emu": "pci=0000:03:00.0", "launcher": launcher}
        self.assertIn(SWITCH_TREE, self.text("info", **options))
        gpu = self.report("info", **options)["pcie"][4]
        self.assertEqual((gpu["depth"], gpu["kind"], gpu["names"]), (4, "device", ["emu:0"]))

    def test_missing_runtime_is_a_line(self):
        report = self.report("info", launcher=WITHOUT_RUNTIMES)
        self.assertNotIn("opencl:0", [device["name"] for device in report["devices"]])
        (line,) = [finding for finding in report["findings"] if finding["subject"] == "opencl"]
        self.assertEqual(line["topic"], "runtime")
        self.assertTrue(line["text"])

    def test_current_folder_and_given_paths(self):
        self.need_direct_io()
        self.make("a", 10)
        (here,) = self.report("info")["paths"]
        self.assertEqual((here["path"], here["direct_io"], here["remedy"]), (".", True, None))
        self.assertEqual(here["alignment"] % 512, 0)
        file, proc = self.report("info", "a", "/proc")["paths"]
        self.assertEqual(file["filesystem"], here["filesystem"])
        self.assertEqual((proc["filesystem"], proc["direct_io"]), ("proc", False))
        self.assertIn("absent", self.refusal("info", "absent"))

    def test_folder_that_cannot_be_written(self):
        self.need_direct_io()
        os.mkdir("empty", 0o555)
        os.mkdir("full")
        self.make("full/a", 10)
        os.chmod("full", 0o555)
        self.addCleanup(os.chmod, "full", 0o755)
        empty, full = self.report("info", "empty", "full", preexec_fn=drop_privileges)["paths"]
        self.assertIsNone(empty["direct_io"])
        self.assertIn("Permission denied", empty["text"])
        self.assertTrue(full["direct_io"])

    def test_only_an_absent_runtime_is_to_be_installed(self):
        for finding in self.report("info")["findings"]:
            if finding["topic"] == "runtime":
                self.assertEqual(bool(finding["remedy"]), "is not installed" in finding["text"])

    def test_filesystem_without_direct_io_gets_a_remedy(self):
        self.mount_new("ram", "ramfs")
        (path,) = self.report("info", "ram")["paths"]
        self.assertEqual((path["filesystem"], path["direct_io"]), ("ramfs", False))
        self.assertIn(path["remedy"], self.text("info", "ram"))


if __name__ == "__main__":
    main()
