"""anydma cp: the old destination stays whole, and otherwise it behaves as coreutils cp does."""

import os
import resource
import signal
import stat
import subprocess
from pathlib import Path

from harness import DISCRETE, MIB, TIMEOUT, WITHOUT_TMPFILE, CliTest, drop_privileges, main


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


class DestinationTest(CliTest):
    def setUp(self):
        super().setUp()
        self.new, self.old = self.make("a", MIB + 1), self.make("b", 2 * MIB)

    def assert_untouched(self, *other_names):
        self.assert_holds("a", self.new)
        self.assert_holds("b", self.old)
        self.assert_listing("a", "b", *other_names)


class Replacing(DestinationTest):
    launcher = ()

    def start(self, *words, **options):
        return super().start(*words, launcher=self.launcher, **options)

    def start_half_way(self, destination="b", **options):
        """A pipe holds less than this, so the write returns only once the copy is under way."""
        # A real runtime, if there is one, because some install signal handlers of their own.
        words = ["cp", "/dev/stdin", destination, "--via", "auto"]
        process = self.start(*words, stdin=subprocess.PIPE, **options)
        process.stdin.write(self.new * 9)
        process.stdin.flush()
        return process

    def test_reader_keeps_the_old_file(self):
        with open("b", "rb") as reader:
            self.anydma("cp", "a", "b", "--durable")
            self.assertTrue(reader.read() == self.old)
        self.assert_holds("b", self.new)
        self.assert_listing("a", "b")

    def test_signals_leave_nothing_behind(self):
        signals = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
        for number in signals if self.launcher else [*signals, signal.SIGKILL]:
            for destination in ["b", "new"]:
                process = self.start_half_way(
                    destination,
                    preexec_fn=lambda: [signal.signal(s, signal.SIG_DFL) for s in signals],
                )
                self.assertEqual(len(os.listdir()), 3 if self.launcher else 2)
                process.send_signal(number)
                self.assertEqual(process.wait(TIMEOUT), -number)
                self.assert_untouched()

    def test_ignored_hangup_stays_ignored(self):
        process = self.start_half_way(
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)
        )
        process.send_signal(signal.SIGHUP)
        process.stdin.close()
        self.assertEqual(process.wait(TIMEOUT), 0)
        self.assert_holds("b", self.new * 9)

    def test_device_fails_half_way(self):
        self.new = self.make("a", 20 * MIB)
        message = self.refusal("cp", "a", "b", "--via", "emu", emu="fail-after=5")
        self.assertIn("emu:0", message)
        self.assertNotIn("cancel", message)
        self.assert_untouched()

    def test_file_size_limit(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))

        self.assertIn("too large", self.refusal("cp", "a", "b", preexec_fn=limit))
        self.assert_untouched()

    def test_longest_name(self):
        name = "n" * os.pathconf(".", "PC_NAME_MAX")
        for source in ["b", "a"]:
            self.anydma("cp", source, name)
        self.assert_holds(name, self.new)
        self.assertIn("too long", self.refusal("cp", "a", name + "n"))
        self.assert_untouched(name)

    def test_new_file_gets_the_sources_mode_less_umask(self):
        for mode, expected in [(0o4777, 0o750), (0o444, 0o440)]:
            os.chmod("a", mode)
            self.anydma("cp", "a", "new", umask=0o027, preexec_fn=drop_privileges)
            self.assertEqual(mode_of("new"), expected)
            os.remove("new")

    def test_existing_file_keeps_its_mode(self):
        os.chmod("b", 0o606)
        self.anydma("cp", "a", "b", umask=0o077)
        self.assertEqual(mode_of("b"), 0o606)


class ReplacingWithoutTmpfile(Replacing):
    launcher = (WITHOUT_TMPFILE,)


class Attributes(DestinationTest):
    def test_owner_is_kept_where_allowed(self):
        self.as_root("chown", "1234:5678", "b")
        os.chmod("b", 0o6777)
        self.anydma("cp", "a", "b")
        status = os.stat("b")
        self.assertEqual((status.st_uid, status.st_gid, mode_of("b")), (1234, 5678, 0o6777))
        self.anydma("cp", "a", "b", preexec_fn=drop_privileges)
        self.assertEqual((os.stat("b").st_uid, mode_of("b")), (0, 0o777))

    def test_extended_attributes_are_kept(self):
        try:
            os.setxattr("b", "user.colour", b"green")
        except OSError:
            self.skipTest("the scratch folder's filesystem has no extended attributes")
        self.anydma("cp", "a", "b")
        self.assertEqual(os.getxattr("b", "user.colour"), b"green")

    def test_read_only_source_still_goes_direct(self):
        self.need_direct_io()
        os.chmod("a", 0o444)
        self.anydma("cp", "a", "new", "--via=host", "--direct-only", preexec_fn=drop_privileges)
        self.assert_holds("new", self.new)

    def test_read_only_destination(self):
        os.chmod("b", 0o444)
        self.assertIn("Permission denied", self.refusal("cp", "a", "b", preexec_fn=drop_privileges))
        self.assert_untouched()

    def test_unwritable_folder(self):
        os.chmod(".", 0o555)
        self.addCleanup(os.chmod, self.folder, 0o755)
        self.assertIn("Permission denied", self.refusal("cp", "a", "c", preexec_fn=drop_privileges))
        self.assertIn("--in-place", self.refusal("cp", "a", "b", preexec_fn=drop_privileges))
        self.assert_untouched()
        self.anydma("cp", "a", "b", "--in-place", "--verify", preexec_fn=drop_privileges)
        self.assert_holds("b", self.new)

    def test_folder_that_cannot_be_listed(self):
        os.mkdir("inbox", 0o300)
        self.addCleanup(os.chmod, "inbox", 0o700)
        self.anydma("cp", "a", "inbox", "--durable", preexec_fn=drop_privileges)
        self.assert_holds("inbox/a", self.new)


class Kinds(DestinationTest):
    def test_same_file(self):
        os.link("a", "hard")
        os.symlink("a", "soft")
        for destination in ["a", "./a", "hard", "soft", "."]:
            for options in [[], ["--in-place"]]:
                self.assertIn("same file", self.refusal("cp", "a", destination, *options))
        self.assert_untouched("hard", "soft")

    def test_bad_sources(self):
        self.assertIn("absent for reading: No such file", self.refusal("cp", "absent", "b"))
        self.assertIn("is a folder", self.refusal("cp", ".", "b"))
        self.assert_untouched()

    def test_folders(self):
        os.makedirs("folder/b")
        os.symlink("folder", "link")
        for destination in ["folder", "folder/", "link"]:
            self.anydma("cp", self.folder / "a", destination)
            self.assert_holds("folder/a", self.new)
            os.remove("folder/a")
        self.assertIn("folder folder/b", self.refusal("cp", "b", "folder"))
        self.assertIn("no such folder", self.refusal("cp", "a", "absent/"))
        self.assertIn("No such file", self.refusal("cp", "a", "absent/a"))
        self.assertIn("Not a directory", self.refusal("cp", "a", "b/"))
        self.assert_untouched("folder", "link")

    def test_symlinks_stay_and_their_target_is_replaced(self):
        os.mkdir("folder")
        os.symlink("../b", "folder/near")
        os.symlink(self.folder / "folder/near", "far")
        with open("b", "rb") as reader:
            self.anydma("cp", "a", "far")
            self.assertTrue(reader.read() == self.old)
        self.assert_holds("b", self.new)
        self.assertTrue(os.path.islink("far") and os.path.islink("folder/near"))

    def test_symlinks_that_lead_nowhere(self):
        os.symlink("absent", "dangling")
        os.symlink("loop", "loop")
        self.assertIn("dangling symlink", self.refusal("cp", "a", "dangling"))
        self.assertIn("symbolic links", self.refusal("cp", "a", "loop"))
        self.assert_untouched("dangling", "loop")

    def test_hard_links_follow_only_in_place(self):
        os.link("b", "twin")
        self.anydma("cp", "a", "b")
        self.assert_holds("twin", self.old)
        os.link("twin", "triplet")
        self.anydma("cp", "a", "twin", "--in-place")
        self.assert_holds("triplet", self.new)

    def test_standard_output_is_the_open_file(self):
        os.symlink("/proc/self/fd/1", "stdout")
        for path in ["stdout", "/dev/stdout"]:  # our own first, in case it is replaced
            for file in [open("b", "r+b"), open(os.memfd_create("out"), "r+b")]:  # noqa: SIM115
                with file:
                    file.write(self.old)
                    file.seek(0)
                    self.anydma("cp", "a", path, "--verify", "-v", stdout=file)
                    self.assertTrue(file.read() == self.new)
            self.assertTrue(os.path.islink(path))

    def test_standard_output_that_appends_keeps_what_it_has(self):
        Path("log").write_bytes(self.old)
        for options in [], ["--durable", "--via", DISCRETE]:
            with open("log", "ab") as file:
                self.anydma("cp", "a", "/dev/stdout", *options, stdout=file)
        self.assert_holds("log", self.old + 2 * self.new)

    def test_fifo(self):
        os.mkfifo("pipe")
        process = self.start("cp", "a", "pipe", "--via", DISCRETE)
        self.assert_holds("pipe", self.new)
        self.assertEqual(process.wait(TIMEOUT), 0)
        self.assertTrue(Path("pipe").is_fifo())

    def test_character_devices_are_written_not_replaced(self):
        self.memory_device("null", 3)
        for path in ["null", "/dev/null"]:  # our own first, in case it is replaced
            report = self.report("cp", "a", path, "--via", DISCRETE, "--durable")
            self.assertTrue(Path(path).is_char_device())
            self.assertEqual(report["bytes"], len(self.new))
        self.memory_device("full", 7)
        self.assertIn("No space left", self.refusal("cp", "a", "full"))
        self.anydma("cp", "null", "b")
        self.assert_holds("b", b"")

    def test_file_of_the_kernels(self):
        Path("name").write_text("renamed")
        self.assertEqual(self.report("cp", "name", "/proc/self/comm")["bytes"], 7)

    def test_block_device(self):
        device, before = self.loop_device(1536 * 1024)
        self.assertIn("too small", self.refusal("cp", "b", device))
        self.assert_holds(device, before)
        self.assertTrue(self.report("cp", "a", device, "--via", DISCRETE, "--verify")["verified"])
        self.assertTrue(Path(device).is_block_device())
        self.anydma("cp", device, "image", "--verify")
        self.assert_holds("image", self.new + before[len(self.new) :])
        self.refusal("cp", "/dev/stdin", device, feed=self.old)

    def test_block_device_in_use_or_under_two_names(self):
        device, before = self.loop_device(2 * MIB)
        os.mknod("alias", stat.S_IFBLK | 0o600, os.stat(device).st_rdev)
        self.assertIn("same file", self.refusal("cp", device, "alias"))
        self.addCleanup(os.close, os.open(device, os.O_RDONLY | os.O_EXCL))
        self.assertIn("busy", self.refusal("cp", "a", device))
        self.assert_holds(device, before)


class Filesystems(DestinationTest):
    def test_full_disk(self):
        self.mount_new("small", "tmpfs", "size=2M")
        self.anydma("cp", "a", "small/file", "--verify")
        self.assertIn("No space left", self.refusal("cp", "b", "small/file"))
        self.assertIn(
            "No space left", self.refusal("cp", "/dev/stdin", "small/file", feed=self.old)
        )
        self.assert_holds("small/file", self.new)
        self.assertEqual(os.listdir("small"), ["file"])

    def test_no_direct_io_and_no_fallocate(self):
        self.mount_new("ram", "ramfs")
        self.anydma("cp", "b", "ram/a")
        with open("ram/a", "rb") as reader:
            leg = self.report("cp", "a", "ram", "--via", "host", "--verify")["legs"][1]
            self.assertTrue(reader.read() == self.old)
        self.assertEqual((leg["route"], leg["direct"]), (["page-cache"], False))
        self.anydma("cp", "ram/a", "b", "--verify")
        self.assert_holds("b", self.new)

    def test_mount_point(self):
        self.make("bound", 0)
        self.mount("bound", "--bind", "b")
        self.assertIn("--in-place", self.refusal("cp", "a", "bound"))
        self.assert_untouched("bound")
        self.anydma("cp", "a", "bound", "--in-place")
        self.assert_holds("b", self.new)


if __name__ == "__main__":
    main()
