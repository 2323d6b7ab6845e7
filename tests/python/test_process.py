"""Ctrl-C, fork and exit."""

import errno
import gc
import multiprocessing
import os
import signal
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

from harness import MIB, Test, main, pattern, resizable

import anydma

unsanitized = unittest.skipIf(
    "san.so" in os.environ.get("LD_PRELOAD", ""), "a sanitizer cannot fork beside busy threads"
)


class Interrupts(Test):
    def setUp(self):
        super().setUp()
        # A test that is started in the background inherits an ignored SIGINT.
        signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupt_when(self, condition):
        def watch():
            self.eventually(condition)
            os.kill(os.getpid(), signal.SIGINT)

        thread = threading.Thread(target=watch)
        thread.start()
        self.addCleanup(thread.join)

    def test_no_byte_lands_after_ctrl_c(self):
        size = 32 * MIB
        with anydma.Context(emu="download-rate=8M", staging_bytes=MIB) as context:
            device, out = anydma.alloc("emu", size, context=context), bytearray(size)
            anydma.copy(device, b"\xff" * size)
            with self.assertRaises(KeyboardInterrupt):
                self.interrupt_when(lambda: out[0])
                anydma.copy(out, device, staged=True)
            arrived = out.count(0xFF)
            self.assertTrue(resizable(out))
            time.sleep(0.1)
            self.assertEqual(out.count(0xFF), arrived)
            self.assertLess(arrived, size)
            self.assertEqual(anydma.copy(out, device, 4096).bytes, 4096)

    def test_ctrl_c_in_a_wait_cancels_the_op(self):
        never, _ = self.latch()
        op = anydma.copy_async(bytearray(1), b"x", after=never)
        waiting = time.monotonic() + 0.1
        with self.assertRaises(KeyboardInterrupt):
            self.interrupt_when(lambda: time.monotonic() > waiting)
            op.wait()
        self.assertEqual(op.result().errno, errno.ECANCELED)


def read_through_device(path):
    device, out = anydma.alloc("emu", MIB), bytearray(MIB)
    anydma.copy(device, anydma.open(path))
    anydma.copy(out, device)
    return out


class Forks(Test):
    @unsanitized
    def test_workers_are_forked_from_a_busy_parent(self):
        data, over = pattern(MIB), threading.Event()
        path = self.file_with(data)

        def keep_busy():
            right = read_through_device(path) == data
            while right and not over.is_set():
                right = read_through_device(path) == data
            return right

        with ThreadPoolExecutor(1) as threads:
            busy = threads.submit(keep_busy)
            try:
                with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as workers:
                    read = workers.map_async(read_through_device, [path] * 4, 1).get(120)
            finally:
                over.set()
        self.assertTrue(read == [data] * 4)
        self.assertTrue(busy.result())

    def test_a_child_gets_a_context_of_its_own(self):
        data = pattern(MIB)
        path = self.file_with(data)
        parent, inherited = anydma.default_context(), anydma.alloc("host", MIB)
        anydma.copy(inherited, anydma.open(path))
        first, release = self.latch()
        pending = anydma.copy_async(bytearray(1), b"x", after=first)

        def child():
            self.assertIsNot(anydma.default_context(), parent)
            self.assertTrue(bytes(inherited) == data)
            with self.fails(errno.ESHUTDOWN, "fork"):
                anydma.copy(inherited, data)
            with self.fails(errno.ESHUTDOWN, "fork"):
                pending.wait()
            inherited.close()
            parent.close()
            gc.collect()
            out = bytearray(MIB)
            anydma.copy_async(out, anydma.open(path)).wait()
            self.assertTrue(out == data)

        self.in_child(child)
        release()
        self.assertEqual(pending.wait().bytes, 1)

    @unsanitized
    def test_a_child_leaves_every_block_and_exits_without_harm(self):
        output = self.run_python("""
            import os, sys, anydma
            buffer = anydma.Buffer(4096, ["emu"])
            producer, consumer = anydma.stream("host", "host", 8)
            with (
                anydma.listen("unix:socket") as server,
                buffer, producer, consumer, buffer.use("emu", "overwrite"),
            ):
                server.export("word", b"parent's")
                with anydma.connect(server.address) as peer, peer.open("word") as far:
                    if not os.fork():
                        sys.exit()
                    print(os.wait()[1], far.tobytes().decode(), os.path.exists("socket"))
        """)
        self.assertEqual(output, "0 parent's True\n")


class Exits(Test):
    def test_exit_with_everything_open(self):
        output = self.run_python("""
            import atexit, os, threading
            atexit.register(lambda: print(anydma.copy(device, b"late").bytes))
            import anydma
            device = anydma.alloc("emu", 1 << 20)
            never = anydma.op_from_event(device, anydma.Event(value=os.eventfd(0)))
            anydma.copy_async(bytearray(1 << 20), device, after=never)
            capsule = anydma.alloc("host", 16).__dlpack__()
            other = anydma.alloc("emu", 1 << 20)
            def work():
                while True:
                    anydma.copy(bytearray(1 << 20), other)
            threading.Thread(target=work, daemon=True).start()
        """)
        self.assertEqual(output, "4\n")

    def test_exit_does_not_write_back_a_use_whose_copy_it_cancels(self):
        path = self.file_with(pattern(MIB))
        output = self.run_python(f"""
            import os, sys, anydma
            sys.stderr = sys.stdout
            never = anydma.op_from_event(anydma.alloc("emu", 1), anydma.Event(value=os.eventfd(0)))
            origin = anydma.open("data", "r+")
            buffer = anydma.Buffer({MIB}, "emu:0", origin=origin, adopt=True)
            writer = buffer.use("emu:0", "overwrite")
            anydma.copy_async(writer[0], bytes({MIB}), after=never)
        """)
        self.assertTrue(path.read_bytes() == pattern(MIB))
        self.assertIn("not written back", output)

    def test_import_loads_no_array_library_and_starts_no_thread(self):
        output = self.run_python("""
            import os, sys, anydma
            print(sorted({"numpy", "torch", "asyncio"} & set(sys.modules)))
            print(len(os.listdir("/proc/self/task")))
        """)
        self.assertEqual(output, "[]\n1\n")


if __name__ == "__main__":
    main()
