"""The options and the output of anydma load."""

from harness import DISCRETE, MIB, REACHABLE, evict, main
from models import ModelTest, noise, write_safetensors

TENSORS = {
    "embed": ("U8", [2, MIB], noise(2 * MIB)),
    "h.0.w": ("U8", [4, 6], noise(24)),
    "h.1.w": ("U8", [MIB], noise(MIB)),
    "h[2]=": ("U8", [1], b"x"),
}


class Command(ModelTest):
    def setUp(self):
        super().setUp()
        write_safetensors("m", TENSORS)

    def test_a_map_and_a_choice(self):
        maps = ["--map", f"h.0.*={REACHABLE}", "--map", "h.*=host", "--to", DISCRETE]
        report = self.assert_loads("m", TENSORS, *maps)
        devices = [tensor["device"] for tensor in report["tensors"]]
        self.assertEqual(devices, [DISCRETE, REACHABLE, "host", DISCRETE])
        some = {name: TENSORS[name] for name in ["h.0.w", "h.1.w", "h[2]="]}
        self.assert_loads("m", some, "--only", "*.w", "--only", "h[2]=")

    def test_the_route_is_told_and_can_be_demanded(self):
        self.need_direct_io()
        self.assertEqual(self.assert_loads("m", TENSORS)["route"], ["page-cache"])
        evict("m")
        self.assertRegex(
            self.text("load", "m"), r"4 tensors, 3.0 MiB.*\nm -> host: .*\(direct\), .*B/s"
        )
        self.assertFalse(self.assert_loads("m", TENSORS, "--align", "4K")["direct"])
        self.assertTrue(
            self.assert_loads("m", TENSORS, "--direct-only", "--to", REACHABLE)["direct"]
        )
        self.assertEqual(self.assert_loads("m", TENSORS, "--staged")["direct_bytes"], 0)
        self.assertIn("directly", self.refusal("load", "m", "--direct-only", "--to", DISCRETE))

    def test_a_staged_load_says_how_to_go_direct(self):
        self.need_direct_io()
        evict("m")
        report = self.assert_loads("m", TENSORS, "--to", REACHABLE)
        refused = [route["reason"] for route in report["rejected"] if route["direct"]]
        self.assertTrue(any("agree modulo" in reason for reason in refused), refused)
        advice = report["reason"].split("(")[1].split(")")[0].split()
        self.assertEqual(advice[0], "--align")
        self.assertTrue(self.assert_loads("m", TENSORS, "--to", REACHABLE, *advice)["direct"])
        self.assertNotIn("--align", self.assert_loads("m", TENSORS, "--to", DISCRETE)["reason"])

    def test_verify_finds_a_flipped_bit(self):
        self.text("load", "m", "--to", "emu:0", emu="corrupt")
        message = self.refusal("load", "m", "--to", "emu:0", "--verify", emu="corrupt")
        self.assertIn("verification failed: tensor 'embed'", message)
        report = self.report("load", "m", "--to", "emu:0", "--verify", emu="corrupt", status=1)
        self.assertEqual((report["route"][-1], report["verified"]), ("device-upload", False))

    def test_a_list_loads_nothing(self):
        report = self.report("load", "m", "--list", "--slice", "embed=:,1/4", "--to", "emu:9")
        embed = {"name": "embed", "dtype": "U8", "shape": [2, MIB // 4], "bytes": MIB // 2}
        self.assertEqual(report["tensors"][0], embed)
        self.assertRegex(self.text("load", "m", "--list"), r"U8 +\[4, 6\] +24 B  h.0.w\n")

    def test_names_print_safely(self):
        name = 'a"\\\n\x1b[2J\x9b\u202e%s'
        write_safetensors("m", {name: ("U8", [1], b"x")}, {name: name})
        output = self.anydma("load", "m", "--json")[0]
        self.assertTrue(output.isascii() and b"\x1b" not in output)
        self.assertEqual(self.report("load", "m")["metadata"], {name: name})
        self.assertIn(r'a"\\x0a\x1b[2J\xc2\x9b\xe2\x80\xae%s', self.text("load", "m", "-v"))
        write_safetensors("m", {name: ("U8", [2], b"x")})
        self.assertTrue(self.refusal("load", "m").rstrip("\n").isprintable())

    def test_progress_shows_on_a_terminal(self):
        screen = self.on_terminal("load", "m", "--verify")
        self.assertIn("loading 100%", screen)
        self.assertIn("verifying 100%", screen)

    def test_mistakes(self):
        for words, status, message in [
            (["--only", "embd"], 1, "--only 'embd' matches no tensor"),
            (["--map", "x*=host"], 1, "matches no tensor"),
            (["--map", "embed=emu:9"], 1, "emu:9"),
            (["--map", "embed"], 2, "is not GLOB=DEVICE"),
            (["--slice", "embed=1/3"], 2, "does not divide"),
            (["--slice", "embed=2/2"], 2, "counts from 0"),
            (["--slice", "embed=2"], 2, "out of range"),
            (["--slice", "embed=::-1"], 2, "step"),
            (["--slice", "embed=:,:,:"], 2, "fewer dimensions"),
            (["--slice", "embed=0;1"], 2, "commas"),
            (["--route", "teleport"], 2, "teleport"),
            (["--p2p-writes"], 2, "load does not take --p2p-writes"),
            (["--align", "48"], 2, "power of two"),
            (["--list", "--verify"], 2, "nothing to --verify"),
        ]:
            self.assertIn(message, self.refusal("load", "m", *words, status=status))


if __name__ == "__main__":
    main()
