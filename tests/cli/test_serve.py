"""anydma keygen and anydma serve."""

import os
import signal
import socket
import stat
from pathlib import Path

from harness import DISCRETE, KIB, MIB, main
from serving import KEY, ServeTest


class Keys(ServeTest):
    def test_keygen_is_private_random_and_never_overwrites(self):
        key = Path("key").read_bytes()
        report = self.report("keygen", "other", preexec_fn=lambda: os.umask(0))
        self.assertEqual(report, {"key_file": "other"})
        self.assertEqual(stat.S_IMODE(os.stat("other").st_mode), 0o600)
        self.assertNotEqual(Path("other").read_bytes(), key)
        self.assertIn("exists", self.refusal("keygen", "key"))
        self.assert_holds("key", key)
        self.assertIn("absent/key", self.refusal("keygen", "absent/key"))

    def test_key_as_editors_and_containers_leave_it(self):
        data, key = self.make("a", 100), Path("key").read_bytes().strip()
        (url,) = self.serve("a=a")
        for text in [key, key + b"\r\n", b"\n " + key + b" \n\n", b"\xef\xbb\xbf" + key]:
            Path("key").write_bytes(text)
            self.assertEqual(self.fetch(url), data)
        self.anydma("cp", url, "b", "--key-file", "/dev/stdin", feed=key)
        os.chmod("key", 0o644)
        self.assertIn(b"chmod 600", self.anydma("cp", url, "b", *KEY)[1])

    def test_wrong_and_missing_keys(self):
        (url,) = self.serve("m=host,4k")
        self.anydma("keygen", "other")
        Path("short").write_text("password\n")
        for name, problem in [("other", "key"), ("absent", "absent")]:
            self.assertIn(problem, self.refusal("cp", url, "b", "--key-file", name))
        self.assertIn("at least", self.refusal("cp", url, "b", "--key-file", "short", status=2))
        self.assertIn("--key-file", self.refusal("cp", url, "b", status=2))
        self.assertIn("keygen", self.refusal("serve", "--export", "m=host,4k", status=2))
        self.assertFalse(os.path.exists("b"))
        self.assertEqual(self.fetch(url), bytes(4 * KIB))


class Listening(ServeTest):
    def test_prints_its_address_and_stops_on_a_signal(self):
        data, words = self.make("a", 5000), ["--listen", "127.0.0.1:0"]
        for number in [signal.SIGTERM, signal.SIGINT, signal.SIGTERM]:
            server, line = self.launch(*words, "--export", "a=a", *KEY)
            self.assertRegex(line, r"^127\.0\.0\.1:[1-9]\d*\n$")
            self.assertEqual(self.fetch(f"anydma://{line.strip()}/a", "--transport=tls"), data)
            self.stop(server, number)
            words = ["--listen", line.strip()]

    def test_default_is_loopback_and_the_advertised_address_is_printed(self):
        self.serve("m=host,4k")
        self.assertRegex(self.served["address"], r"^127\.0\.0\.1:\d+$")
        urls = self.serve("m=host,4k", words=[*KEY, "--advertise", "localhost:7"])
        self.assertEqual(urls, ["anydma://localhost:7/m"])

    def test_unix_socket_needs_no_key_and_is_removed(self):
        data = self.make("a", 5000)
        os.mkdir("run")
        urls = self.serve("a=a", "deep/name=a", words=["--listen", "unix:run/s"])
        self.assertEqual(urls, ["anydma://unix:run/s/a", "anydma://unix:run/s/deep/name"])
        for url in urls:
            self.anydma("cp", url, "b")
            self.assert_holds("b", data)
        self.stop(self.server)
        self.assertEqual(os.listdir("run"), [])
        self.assertIn("run/s", self.refusal("cp", urls[0], "b"))

    def test_local_socket(self):
        for name, transport in [("s", "local"), ("none", "tls")]:
            (url,) = self.serve("m=host,4k", words=[*KEY, "--local-socket", name])
            self.assertEqual(self.report("explain", url, "host", *KEY)["transport"], transport)
        self.assert_listing("key", "s")

    def test_port_in_use_leaves_no_new_file(self):
        with socket.create_server(("127.0.0.1", 0)) as taken:
            words = ["--listen", f"127.0.0.1:{taken.getsockname()[1]}", "--export", "n=new,1M,rw"]
            self.assertIn("in use", self.report("serve", *words, *KEY, status=1)["error"])
        self.assert_listing("key")


class Exports(ServeTest):
    def test_forms(self):
        data = self.make("a", 9000)
        for name in ["b,1k", "c=d", "host"]:
            self.make(name, 9000)
        forms = {
            "whole=a": ("a", 9000, False, False),
            "start=a,4k,ro": ("a", 4096, False, False),
            "any order=a,guarded, RW,8KiB": ("a", 8192, True, True),
            "comma=b,1k,rw": ("b,1k", 9000, True, False),
            "equals=c=d": ("c=d", 9000, False, False),
            "file=./host": ("./host", 9000, False, False),
            "new=e,1.5M,rw": ("e", 1536 * KIB, True, False),
            "memory=HOST,1M,rw": ("host", MIB, True, False),
        }
        urls = self.serve(*forms)
        keys = ["place", "size", "writable", "guarded"]
        found = [tuple(export[key] for key in keys) for export in self.served["exports"]]
        self.assertEqual(found, list(forms.values()))
        self.assertEqual(self.fetch(urls[1]), data[:4096])
        self.assertEqual(self.fetch(urls[2]), data[:8192])
        self.assert_holds("a", data)

    def test_memory_is_shareable_and_starts_as_zeros(self):
        size = 5 * MIB + 1
        # glibc then fills what it hands out, as a device leaves what was there before.
        dirty = ["env", "MALLOC_PERTURB_=85"]
        places = ["host", "host,guarded", DISCRETE, "auto"]
        urls = self.serve(*[f"{n}={p},{size}" for n, p in enumerate(places)], launcher=dirty)
        for url in urls:
            self.assertTrue(self.fetch(url) == bytes(size), url)
        host, _, device, _ = (export["traits"] for export in self.served["exports"])
        self.assertIn("ipc-fd", host)
        self.assertIn("ipc-fabric", device)

    def test_refusals(self):
        self.make("a", 100)
        self.make("empty", 0)
        os.mkfifo("pipe")
        for words, status, problem in [
            ([], 2, "--export"),
            (["a"], 2, "'a'"),
            (["--export", "a"], 2, "no name"),
            (["--export", "=a"], 2, "no name"),
            (["--export", "n="], 2, "no place"),
            (["--export", "n=host"], 2, "needs a size"),
            (["--export", "n=host,0"], 2, "nothing"),
            (["--export", "n=host,4x"], 2, "not a size"),
            (["--export", "n=host,1k,2k"], 2, "two sizes"),
            (["--export", "n=a,wr"], 2, "'wr'"),
            (["--export", "n=a,ro,rw"], 2, "contradict"),
            (["--export", "n=a", "--export", "n=a"], 2, "two exports"),
            (["--export", "n=anydma://unix:s/a"], 2, "this host"),
            (["--export", "n=a", "--listen", "127.0.0.1:99999"], 2, "99999"),
            (["--export", "n=a", "--transport", "udp"], 2, "udp"),
            (["--export", "n=a", "--max-peers", "0"], 2, "--max-peers"),
            (["--export", "n=a", "--timeout", "soon"], 2, "not a time"),
            (["--export", "n=a", "--timeout", "0"], 2, "between"),
            (["--export", "n=a,101"], 1, "only 100"),
            (["--export", "n=absent"], 1, "absent"),
            (["--export", "n=absent,rw"], 1, "with a size"),
            (["--export", "n=empty,rw"], 1, "no size"),
            (["--export", "n=."], 1, "folder"),
            (["--export", "n=pipe"], 1, "pipe"),
            (["--export", "n=emu:7,1M"], 1, "emu:7"),
            (["--export", "m=new,1M,rw", "--export", f"n={DISCRETE},2G"], 1, "cannot allocate"),
        ]:
            with self.subTest(words):
                self.assertIn(problem, self.refusal("serve", *words, *KEY, status=status))
        self.assert_listing("key", "a", "empty", "pipe")


class Places(ServeTest):
    def test_a_writable_block_device_stays_claimed(self):
        device, before = self.loop_device(2 * MIB)
        self.make("a", KIB)
        (url,) = self.serve(f"d={device},rw")
        self.assertIn("busy", self.refusal("cp", "a", device))
        self.assertTrue(self.fetch(url) == before)

    def test_a_file_that_is_all_holes_has_its_size(self):
        self.mount_new("ram", "ramfs")
        with open("ram/a", "wb") as file:
            file.truncate(MIB)
        (url,) = self.serve("a=ram/a")
        self.assertTrue(self.fetch(url) == bytes(MIB))
        self.anydma("cp", "ram/a", "b", "--size=1k")
        self.assert_holds("b", bytes(KIB))


if __name__ == "__main__":
    main()
