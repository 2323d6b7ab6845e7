"""Drives the anydma command as a user would, in a folder of the test's own."""

import ctypes
import json
import os
import pty
import random
import shutil
import stat
import subprocess
import tempfile
import unittest
from pathlib import Path

CLI = os.environ["ANYDMA_TEST_CLI"]
WITHOUT_TMPFILE = os.environ["ANYDMA_TEST_WITHOUT_TMPFILE"]
KIB, MIB = 1 << 10, 1 << 20
TIMEOUT = 120

# Emulated devices: one that a disk can reach, and one that it cannot.
REACHABLE, DISCRETE = "emu:0", "emu:1"
EMU = "mapped,pinnable;memory=1G"

# A launcher that hides the stand-ins, PoCL and lavapipe.
WITHOUT_RUNTIMES = ["env", "-u", "LD_LIBRARY_PATH", "-u", "ZE_ENABLE_ALT_DRIVERS"] + [
    f"{name}=absent" for name in ["OCL_ICD_VENDORS", "VK_ICD_FILENAMES", "VK_DRIVER_FILES"]
]


def drop_privileges():
    """For preexec_fn: root keeps its uid, but permissions bind it as they do anyone."""
    set_securebits, no_root = 28, 1
    if os.geteuid() == 0 and ctypes.CDLL(None).prctl(set_securebits, no_root, 0, 0, 0):
        raise OSError("cannot give up root's capabilities")


def evict(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main():
    unittest.main(verbosity=2)


class CliTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(dir=os.environ["ANYDMA_TEST_SCRATCH"]))
        self.addCleanup(shutil.rmtree, self.folder)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)

    def start(self, *words, emu=EMU, launcher=(), **options):
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        } | options
        environment = os.environ | {"ANYDMA_EMU": emu}
        process = subprocess.Popen([*launcher, CLI, *words], env=environment, **options)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def anydma(self, *words, status=0, feed=None, **options):
        """Runs to the end, checks the exit status, and returns stdout and stderr."""
        if feed is not None:
            options["stdin"] = subprocess.PIPE
        process = self.start(*words, **options)
        output, errors = process.communicate(feed, timeout=TIMEOUT)
        self.assertEqual(process.returncode, status, errors)
        return output, errors

    def text(self, *words, **options):
        return self.anydma(*words, **options)[0].decode()

    def report(self, *words, status=0, **options):
        report = json.loads(self.anydma("--json", *words, status=status, **options)[0])
        self.assertEqual("error" in report, status != 0)
        return report

    def refusal(self, *words, status=1, **options):
        """The message of a command that must fail."""
        output, errors = self.anydma(*words, status=status, **options)
        self.assertEqual(output, b"")
        self.assertIn(b"anydma: ", errors)
        return errors.decode()

    def on_terminal(self, *words, **options):
        """What the command writes to stderr when that is a terminal."""
        ours, theirs = pty.openpty()
        process = self.start(*words, stderr=theirs, **options)
        os.close(theirs)
        screen = b""
        with open(ours, "rb", buffering=0) as terminal:
            try:
                while chunk := terminal.read(4096):
                    screen += chunk
            except OSError:  # how Linux says that the other end has closed
                pass
        self.assertEqual(process.wait(TIMEOUT), 0, screen)
        return screen.decode()

    def make(self, name, size):
        """Writes a file that is not in the page cache, and returns its bytes."""
        data = random.Random(size).randbytes(size)
        with open(name, "wb") as file:
            file.write(data)
        evict(name)
        return data

    def assert_holds(self, name, data):
        with open(name, "rb") as file:
            found = file.read()
        self.assertEqual(len(found), len(data))
        self.assertTrue(found == data, f"{name!r} has wrong bytes")

    def assert_listing(self, *names):
        self.assertEqual(sorted(os.listdir()), sorted(names))

    def assert_run(self, run, size):
        """The keys that describe a leg of cp or a pass of bench."""
        self.assertEqual(run["bytes"], size)
        self.assertEqual(run["direct_bytes"] + run["staged_bytes"] + run["cached_bytes"], size)
        self.assertIsInstance(run["direct"], bool)
        self.assertEqual(bool(run["route"]), size > 0)
        self.assertEqual(run["seconds"] > 0, size > 0)
        self.assertEqual(run["cpu_seconds"] > 0, size > 0)
        for rejected in run["rejected"]:
            self.assertNotEqual(rejected["route"], run["route"])
            self.assertTrue(rejected["reason"])

    def need_direct_io(self):
        if not self.report("explain", "host", "new", "--size", "64M")["direct"]:
            self.skipTest("the scratch folder's filesystem has no direct I/O")

    def as_root(self, *command):
        """Runs a command that sets up the test, or skips the test if that is not allowed."""
        if os.geteuid() != 0 or not shutil.which(command[0]):
            self.skipTest(f"needs root and {command[0]}")
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            self.skipTest(f"{command[0]} is not allowed here: {done.stderr.strip()}")
        return done.stdout.strip()

    def mount(self, point, *how):
        self.as_root("mount", *how, point)
        self.addCleanup(subprocess.run, ["umount", self.folder / point], check=True)

    def mount_new(self, point, kind, options="rw"):
        os.mkdir(point)
        self.mount(point, "-t", kind, "-o", options, "none")

    def loop_device(self, size):
        """A block device of our own, and the bytes that it holds."""
        data = self.make("disk.img", size)
        device = self.as_root("losetup", "--find", "--show", "disk.img")
        self.addCleanup(subprocess.run, ["losetup", "--detach", device], check=True)
        return device, data

    def memory_device(self, name, minor):
        """A node of our own for /dev/null (3), /dev/zero (5) or /dev/full (7)."""
        self.as_root("mknod", name, "c", "1", str(minor))
        if os.statvfs(name).f_flag & os.ST_NODEV:
            self.skipTest("the scratch folder is mounted nodev")
        self.assertTrue(stat.S_ISCHR(os.stat(name).st_mode))
