"""Buffers on several devices."""

import asyncio
import errno
import gc
import os
import select
import time
from unittest import mock

import numpy as np
from harness import KIB, PATIENCE, Test, main, pattern, resizable

import anydma

SIZE, CHUNK = 64 * KIB, 4 * KIB
DEVICES = ["emu:0", "emu:1"]


class Buffers(Test):
    def make(self, **options):
        return self.enterContext(anydma.Buffer(SIZE, DEVICES, chunk_size=CHUNK, **options))

    def test_two_devices_write_halves_and_the_host_reads_both(self):
        buffer, data = self.make(), pattern(SIZE)
        for half, device in enumerate(DEVICES):
            with buffer.use(device, "overwrite", half * SIZE // 2, SIZE // 2) as (part,):
                self.assertEqual(part.device, device)
                anydma.copy(part, data, part.nbytes, src_offset=half * SIZE // 2)
        with buffer.use("host") as (whole,):
            self.assertEqual(bytes(whole), data)
            self.assertFalse(np.from_dlpack(whole).flags.writeable)
        self.assertEqual(buffer.stats("host").bytes_in, SIZE)

    def test_data_may_go_at_once(self):
        data = bytearray(pattern(SIZE))
        buffer = self.make(data=data, policy="migrate")
        data.clear()
        buffer.prefetch("emu:1").wait()
        self.assertEqual(buffer.stats("emu:1").valid_bytes, SIZE)
        with buffer.use("emu:1", offset=100, length=50) as (part,):
            self.assertEqual(part.tobytes(), pattern(SIZE)[100:150])

    def test_an_adopted_array_is_written_back_and_let_go(self):
        origin = bytearray(SIZE)
        with anydma.Buffer(SIZE, DEVICES, origin=origin, adopt=True) as buffer:
            with buffer.use("emu:0", "write", 10, 4) as (part,):
                anydma.copy(part, b"abcd")
                with self.fails(errno.EBUSY):
                    buffer.close()
            self.assertFalse(resizable(origin))
        self.assertEqual(origin, bytes(10) + b"abcd" + bytes(SIZE - 14))
        self.assertTrue(resizable(origin))

    def test_closing_the_context_writes_back_first(self):
        origin = bytearray(SIZE)
        with anydma.Context() as context:
            buffer = anydma.Buffer(SIZE, DEVICES, origin=origin, adopt=True, context=context)
            with buffer.use("emu:0", "overwrite") as (whole,):
                anydma.copy(whole, pattern(SIZE))
        self.assertEqual(origin, pattern(SIZE))

    def test_dropping_the_last_holder_of_a_context_writes_back_first(self):
        origin = bytearray(SIZE)
        buffer = anydma.Buffer(SIZE, DEVICES, origin=origin, adopt=True, context=anydma.Context())
        with buffer.use("emu:0", "overwrite") as (whole,):
            anydma.copy(whole, pattern(SIZE))
        del whole, buffer
        self.eventually(lambda: resizable(origin))
        self.assertEqual(origin, pattern(SIZE))

    def test_a_buffer_and_its_open_use_are_collected_together(self):
        origin = bytearray(SIZE)
        cycle = [anydma.Buffer(SIZE, DEVICES, origin=origin, adopt=True)]
        cycle += cycle[0].use("emu:0", "overwrite"), cycle
        anydma.copy(cycle[1][0], pattern(SIZE))
        del cycle
        gc.collect()
        self.eventually(lambda: resizable(origin))
        self.assertEqual(origin, pattern(SIZE))

    def test_a_writer_that_closing_cancels_does_not_reach_the_origin(self):
        origin, context = bytearray(pattern(SIZE)), anydma.Context()
        gate, _ = self.latch(context)
        buffer = anydma.Buffer(SIZE, DEVICES, origin=origin, adopt=True, context=context)
        writer = buffer.use("emu:0", "overwrite")
        writer.end(after=anydma.copy_async(writer[0], bytes(SIZE), after=gate))
        with self.fails(errno.ECANCELED, "not written back"):
            context.close()
        buffer.close()
        self.assertEqual(origin, pattern(SIZE))

    def test_a_flush_behind_a_writer_that_closing_cancels_does_not_run(self):
        origin, context = bytearray(pattern(SIZE)), anydma.Context()
        gate, _ = self.latch(context)
        buffer = anydma.Buffer(SIZE, DEVICES, origin=origin, adopt=True, context=context)
        writer = buffer.use("emu:0", "overwrite")
        writer.end(after=anydma.copy_async(writer[0], bytes(SIZE), after=gate))
        buffer.flush_async()
        cancel = anydma.Op.cancel
        slowly = mock.patch.object(anydma.Op, "cancel", lambda op: (cancel(op), time.sleep(0.05)))
        with slowly, self.fails(errno.ECANCELED, "not written back"):
            context.close()
        self.assertTrue(origin == pattern(SIZE))

    def test_a_reader_waits_for_the_writer_and_what_that_ends_after(self):
        first, second = self.make(data=bytes(SIZE)), self.make(data=pattern(SIZE))
        gate, release = self.latch()
        accesses = [anydma.Access(first, "overwrite"), anydma.Access(second)]
        writer = anydma.use("emu:0", accesses)
        writer.end(after=anydma.copy_async(writer[0], writer[1], after=gate))

        async def program():
            reader = anydma.use_async("host", [anydma.Access(first)])
            await asyncio.sleep(0.02)
            self.assertFalse(reader.ready.done)
            release()
            async with reader as (whole,):
                return bytes(whole)

        self.assertEqual(asyncio.run(program()), pattern(SIZE))

    def test_a_queue_waits_for_a_use(self):
        buffer, fired = self.make(data=pattern(SIZE)), os.eventfd(0)
        self.addCleanup(os.close, fired)
        gate, release = self.latch()
        with anydma.use_async("emu:1", [anydma.Access(buffer)], after=gate) as use:
            use.signal(anydma.Event(value=fired))
            self.assertEqual(select.select([fired], [], [], 0.01)[0], [])
            release()
            self.assertEqual(select.select([fired], [], [], PATIENCE)[0], [fired])
            self.assertEqual(use[0].tobytes(), pattern(SIZE))

    def test_a_range_is_closed_with_its_use_which_ends_when_dropped(self):
        buffer = self.make(data=pattern(SIZE))
        with buffer.use("host", "write") as (whole,):
            typed = anydma.Tensor(whole, "F32")
        for stale in (whole, typed):
            with self.fails(errno.EBADF):
                anydma.copy(stale, b"abcd")
        buffer.use("emu:0", "write")
        gc.collect()
        with buffer.use("host", timeout=30) as (whole,):
            self.assertEqual(bytes(whole), pattern(SIZE))

    def test_a_budget_spills_to_a_file(self):
        with anydma.Context() as context:
            spill = anydma.open(self.folder / "spill", "w", context=context)
            anydma.set_budget("emu:0", SIZE, spill=spill)
            buffers = [anydma.Buffer(SIZE, ["emu:0"], context=context) for _ in range(2)]
            for seed, buffer in enumerate(buffers):
                with buffer.use("emu:0", "overwrite") as (whole,):
                    anydma.copy(whole, pattern(SIZE, seed))
            self.assertEqual(buffers[0].stats().spilled_bytes, SIZE)
            with buffers[0].use("host") as (whole,):
                self.assertEqual(bytes(whole), pattern(SIZE, 0))

    def test_bad_arguments(self):
        buffer = self.make()
        with self.fails(errno.ERANGE):
            self.make(data=b"short")
        with self.fails(errno.ERANGE):
            buffer.use("host", offset=1, length=SIZE)
        self.assertRaises(ValueError, buffer.use, "host", "append")
        self.assertRaises(ValueError, buffer.use, "host", length=0)
        self.assertRaises(ValueError, self.make, policy="clever")


if __name__ == "__main__":
    main()
