"""A disk's p2p routes from the command line, on an emulated BAR that takes O_DIRECT."""

from harness import MIB, CliTest, evict, main

EMU = "p2p-io;plain"
P2P = ["p2p-direct"]
SIZE = 5 * MIB


class P2p(CliTest):
    def setUp(self):
        super().setUp()
        self.need_direct_io()

    def test_info_shows_the_trait(self):
        traits = {d["name"]: d["traits"] for d in self.report("info", emu=EMU)["devices"]}
        self.assertIn("p2p-io", traits["emu:0"])
        self.assertNotIn("p2p-io", traits["emu:1"])

    def test_cp_reads_by_p2p_and_writes_only_if_asked(self):
        data = self.make("a", SIZE)
        read, write = self.report("cp", "a", "b", "--via", "emu:0", emu=EMU)["legs"]
        self.assertEqual((read["route"], read["direct_bytes"]), (P2P, SIZE))
        self.assertEqual(write["staged_bytes"], SIZE)
        self.assertIn("--p2p-writes", write["reason"])
        self.assert_holds("b", data)
        for options in [[], ["--in-place"]]:
            self.make("b", 7)
            evict("a")
            words = ["cp", "a", "b", "--via", "emu:0", "--p2p-writes", "--direct-only", *options]
            for leg in self.report(*words, emu=EMU)["legs"]:
                self.assertEqual((leg["route"], leg["direct_bytes"]), (P2P, SIZE))
            self.assert_holds("b", data)

    def test_explain_changes_no_file(self):
        data = self.make("old", MIB)
        for name in ["old", "new"]:
            self.assertFalse(self.report("explain", "emu:0", name, emu=EMU)["direct"])
            plan = self.report("explain", "emu:0", name, "--p2p-writes", emu=EMU)
            self.assertEqual(plan["route"], P2P)
        self.assert_holds("old", data)
        self.assert_listing("old")

    def test_bench_writes_new_and_old_files(self):
        for _ in range(2):
            run = self.report("bench", "emu:0", "b", "--size=4M", "-f", "--p2p-writes", emu=EMU)
            self.assertEqual((run["route"], run["direct_bytes"]), (P2P, 4 * MIB))

    def test_the_option_does_not_disturb_a_stream(self):
        data = self.make("a", SIZE)
        output, _ = self.anydma("cp", "a", "/dev/stdout", "--via=emu:0", "--p2p-writes", emu=EMU)
        self.assertTrue(output == data)

    def test_selftest_tries_both_directions(self):
        checks = self.report("selftest", "emu:0", "emu:1", emu=EMU)["checks"]
        direct = {check["subject"]: check for check in checks if check["check"] == "direct"}
        forced = [
            (c["subject"], c["route"], c["outcome"]) for c in checks if c["check"] == "forced"
        ]
        for subject in ["file -> emu:0", "emu:0 -> file"]:
            self.assertEqual(
                (direct[subject]["outcome"], direct[subject]["route"]), ("passed", P2P)
            )
            self.assertIn((subject, P2P, "passed"), forced)
        self.assertEqual(direct["file -> emu:1"]["outcome"], "skipped")
        self.assertIn("the disk cannot reach this memory", direct["file -> emu:1"]["detail"])


if __name__ == "__main__":
    main()
