"""Ops in the background: waiting, awaiting, cancelling, and what they keep alive."""

import asyncio
import concurrent.futures
import errno
import gc
import os
import select
import threading
import weakref

from harness import KIB, MIB, PATIENCE, Test, main, pattern, resizable

import anydma


class Bytes(bytearray):
    """One that can be referred to weakly."""


class Waiting(Test):
    def test_a_chain_runs_in_order(self):
        first, release = self.latch()
        data, middle, out = pattern(MIB), anydma.alloc("emu", MIB), bytearray(MIB)
        down = anydma.copy_async(out, middle, after=anydma.copy_async(middle, data, after=first))
        with self.assertRaises(TimeoutError) as caught:
            down.wait(0.01)
        self.assertNotIsInstance(caught.exception, anydma.Error)
        self.assertEqual((down.done, down.result().errno), (False, errno.EINPROGRESS))
        release()
        self.assertEqual(down.wait().bytes, MIB)
        self.assertTrue(down.done and out == data)

    def test_a_file_is_read_after_it_has_been_written(self):
        first, release = self.latch()
        file, out = anydma.open(self.folder / "new", "w"), bytearray(MIB)
        written = anydma.copy_async(file, pattern(MIB), after=first)
        self.assertRaisesRegex(ValueError, "length", anydma.copy_async, out, file, after=written)
        read = anydma.copy_async(out, file, MIB, after=written)
        release()
        read.wait()
        self.assertTrue(out == pattern(MIB))

    def test_cancel_and_deadline(self):
        never, _ = self.latch()
        out = bytearray(8)
        op = anydma.copy_list_async([(out, 0, b"ab", 0, 2), (out, 4, b"cd", 0, 2)], after=never)
        op.cancel()
        with self.fails(errno.ECANCELED):
            op.wait()
        self.assertEqual(op.segments(), [errno.ECANCELED] * 2)
        with self.fails(errno.ETIMEDOUT, kind=TimeoutError):
            anydma.copy(out, b"abcd", after=never, timeout=0.01)
        self.assertEqual(out, bytes(8))

    def test_a_with_block_waits_or_cancels(self):
        never, _ = self.latch()
        out = bytearray(MIB)
        with self.assertRaises(ZeroDivisionError), anydma.copy_async(out, b"x", after=never) as op:
            raise ZeroDivisionError
        self.assertEqual(op.result().errno, errno.ECANCELED)
        with anydma.copy_async(out, pattern(MIB)):
            pass
        self.assertTrue(out == pattern(MIB))

    def test_a_signal_fires_at_the_end(self):
        first, release = self.latch()
        device, fired = anydma.alloc("emu", 4), os.eventfd(0)
        self.addCleanup(os.close, fired)
        anydma.copy_async(device, b"abcd", after=first).signal(device, anydma.Event(value=fired))
        self.assertEqual(select.select([fired], [], [], 0.01)[0], [])
        release()
        self.assertEqual(select.select([fired], [], [], PATIENCE)[0], [fired])
        self.assertEqual(device.tobytes(), b"abcd")

    def test_closing_the_context_ends_ops_on_all_threads(self):
        context = anydma.Context()
        never, _ = self.latch(context)
        out = bytearray(4)
        op = anydma.copy_async(bytearray(4), b"abcd", after=never)
        with concurrent.futures.ThreadPoolExecutor() as pool:
            blocked = pool.submit(anydma.copy, out, b"abcd", after=never)
            self.eventually(lambda: not resizable(out))
            context.close()
            self.assertIn(blocked.exception(PATIENCE).errno, (errno.ECANCELED, errno.ESHUTDOWN))
        self.assertEqual(op.result().errno, errno.ECANCELED)

    def test_threads_run_while_one_waits(self):
        context, release = self.stalled()
        device = anydma.alloc("emu:0", KIB, context=context)
        self.later(release)
        self.assertEqual(anydma.copy(device, bytes(KIB)).bytes, KIB)

    def test_many_threads_at_once(self):
        def work(seed):
            device, out = anydma.alloc("emu", 64 * KIB), bytearray(64 * KIB)
            for turn in range(20):
                data = pattern(64 * KIB, 100 * seed + turn)
                anydma.copy_async(out, device, after=anydma.copy_async(device, data)).wait()
                self.assertTrue(out == data)

        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))


class Lifetimes(Test):
    def test_a_dropped_op_goes_on_and_keeps_its_memory_until_then(self):
        context, release = self.stalled()
        device, source = anydma.alloc("emu:0", MIB, context=context), Bytes(pattern(MIB))
        alive = weakref.ref(source)
        with anydma.wrap(source, context=context) as region:
            anydma.copy_async(device, region)
        del source
        gc.collect()
        self.assertFalse(resizable(alive()))
        release()
        self.eventually(lambda: alive() is None)
        self.assertTrue(device.tobytes() == pattern(MIB))

    def test_an_op_keeps_its_context(self):
        context = anydma.Context()
        first, release = self.latch(context)
        out, alive = bytearray(4), weakref.ref(context)
        anydma.copy_async(out, b"abcd", after=first)
        del context, first
        gc.collect()
        release()
        self.eventually(lambda: alive() is None)
        self.assertEqual(out, b"abcd")

    def test_an_op_that_has_ended_holds_nothing(self):
        for _ in range(200):
            ends = bytearray(KIB), bytearray(KIB)
            op = anydma.copy_async(*ends)
            while not op.done:
                pass
            self.assertTrue(all(map(resizable, ends)))

    def test_a_closed_context_leaves_no_thread_or_descriptor(self):
        def count():
            return len(os.listdir("/proc/self/fd")), threading.active_count()

        anydma.default_context().close()
        self.eventually(lambda: threading.active_count() == 1)
        gc.collect()
        before = count()
        for _ in range(20):
            with anydma.Context() as context:
                anydma.copy_async(bytearray(KIB), bytes(KIB), context=context)
        self.eventually(lambda: count() == before)


class Awaiting(Test):
    def test_many_are_gathered_while_the_loop_runs(self):
        first, release = self.latch()
        outs = [bytearray(KIB) for _ in range(100)]

        async def program():
            ops = [
                anydma.copy_async(out, pattern(KIB, i), after=first) for i, out in enumerate(outs)
            ]
            asyncio.get_running_loop().call_later(0.01, release)
            return await asyncio.gather(*ops)

        self.assertEqual([result.bytes for result in asyncio.run(program())], [KIB] * 100)
        self.assertEqual(outs, [pattern(KIB, i) for i in range(100)])

    def test_a_failure_is_raised(self):
        never, _ = self.latch()

        async def program():
            await anydma.copy_async(bytearray(1), b"x", after=never, timeout=0.01)

        with self.fails(errno.ETIMEDOUT):
            asyncio.run(program())

    def test_a_cancelled_task_ends_only_after_its_op(self):
        context, release = self.stalled()
        out = bytearray(KIB)
        op = anydma.copy_async(out, anydma.alloc("emu:0", KIB, context=context))

        async def program():
            asyncio.get_running_loop().call_later(0.1, release)
            with self.assertRaises(TimeoutError):
                async with asyncio.timeout(0.02):
                    await op
            self.assertTrue(op.done)

        asyncio.run(program())

    def test_one_op_in_two_loops(self):
        first, release = self.latch()

        async def program():
            return await first

        with concurrent.futures.ThreadPoolExecutor() as pool:
            loops = [pool.submit(asyncio.run, program()) for _ in range(2)]
            self.later(release)
            self.assertEqual([loop.result(PATIENCE).errno for loop in loops], [0, 0])


if __name__ == "__main__":
    main()
