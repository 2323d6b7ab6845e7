"""anydma cp --verify."""

from harness import MIB, CliTest, main


class Verify(CliTest):
    def test_checksum_is_xxh3(self):
        self.make("empty", 0)
        self.assertEqual(self.report("cp", "empty", "b", "--verify")["xxh3"], "2d06800538d394c2")
        data = self.make("a", 5 * MIB + 3)
        of_file = self.report("cp", "a", "b", "--verify")["xxh3"]
        of_pipe = self.report("cp", "/dev/stdin", "b", "--verify", feed=data)["xxh3"]
        self.assertEqual(of_file, of_pipe)

    def test_corruption_is_caught_before_the_old_file_goes(self):
        data, old = self.make("a", 5 * MIB), self.make("b", 100)
        for source, feed in [("a", None), ("/dev/stdin", data)]:
            words = ["cp", source, "b", "--via", "emu", "--verify"]
            report = self.report(*words, emu="corrupt", feed=feed, status=1)
            self.assertIn("verification failed", report["error"])
            self.assertFalse(report["verified"])
            self.assert_holds("b", old)
        self.assert_listing("a", "b")


if __name__ == "__main__":
    main()
