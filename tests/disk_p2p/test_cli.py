"""The steps of docs/nvme-to-intel-gpu.md, on the stand-ins for the kernel and the GPU driver."""

from harness import MIB, CliTest, main

DISCRETE, INTEGRATED = "ze:0", "ze:2"
SIZE = 40 * MIB  # more than cp's window


class IntelGpu(CliTest):
    def setUp(self):
        super().setUp()
        self.need_direct_io()
        findings = {f["subject"]: f["text"] for f in self.report("info")["findings"]}
        if findings["io_uring"] != "available":
            self.skipTest(f"io_uring is {findings['io_uring']}")
        self.assertIn("available", findings["dma-buf I/O"])

    def test_explain_bench_and_cp_are_direct(self):
        data = self.make("a", SIZE)
        for device, hop in [(DISCRETE, "uring-dmabuf"), (INTEGRATED, "uring-direct")]:
            self.assertEqual(self.report("explain", "a", device)["route"], [hop])
            runs = [self.report("bench", "a", device, "--direct-only")]
            runs += self.report("cp", "a", device[-1], "--via", device, "--p2p-writes")["legs"]
            for run in runs:
                self.assertEqual((run["route"], run["direct_bytes"]), ([hop], SIZE))
            self.assert_holds(device[-1], data)

    def test_selftest_tries_both_directions(self):
        checks = self.report("selftest", DISCRETE)["checks"]
        passed = [
            (c["subject"], c["check"], c["route"]) for c in checks if c["outcome"] == "passed"
        ]
        for subject in [f"file -> {DISCRETE}", f"{DISCRETE} -> file"]:
            self.assertIn((subject, "direct", ["uring-dmabuf"]), passed)
            self.assertIn((subject, "forced", ["uring-dmabuf"]), passed)


if __name__ == "__main__":
    main()
