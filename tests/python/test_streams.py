"""Streams, within a process and between two."""

import asyncio
import concurrent.futures
import errno
import gc
import os

import numpy as np
from harness import KIB, PATIENCE, Test, main, pattern, resizable

import anydma

SIZE = 8 * KIB


def produce(producer, count):
    with producer:
        for number in range(count):
            frame = producer.take()
            data = pattern(SIZE - number, number)
            frame.commit(len(data), tag=100 + number, after=anydma.copy_async(frame, data))


def expected(count):
    return [(number, 100 + number, pattern(SIZE - number, number)) for number in range(count)]


class Streams(Test):
    def test_frames_arrive_in_order(self):
        producer, consumer = anydma.stream("emu:0", anydma.Frames("emu:1"), SIZE, 3)
        with concurrent.futures.ThreadPoolExecutor() as pool, consumer:
            produced = pool.submit(produce, producer, 40)
            seen = [(frame.sequence, frame.tag, bytes(frame)) for frame in consumer]
            produced.result()
            info = consumer.info()
        self.assertTrue(seen == expected(40))
        self.assertEqual((info.frame_count, info.consumed, info.dropped), (3, 40, 0))
        self.assertTrue(0 < info.latency_median <= info.latency_max < PATIENCE and info.route)

    def test_a_tuple_of_regions_brings_its_context(self):
        with anydma.Context() as context:
            frames = tuple(anydma.alloc("host", SIZE, context=context) for _ in range(2))
            producer, consumer = anydma.stream(frames, "emu:0", SIZE, 2)
            produce(producer, 2)
            self.assertIs(consumer.context, context)
            self.assertTrue([(f.sequence, f.tag, bytes(f)) for f in consumer] == expected(2))

    def test_both_ends_in_one_event_loop(self):
        producer, consumer = anydma.stream("host", "host", 8, 2)

        async def send():
            for number in range(10):
                with await producer.take_async() as frame:
                    np.asarray(frame)[:] = number
            await asyncio.to_thread(producer.finish)

        async def program():
            sender = asyncio.create_task(send())
            seen = [bytes(frame) async for frame in consumer]
            await sender
            return seen

        self.assertEqual(asyncio.run(program()), [bytes([number] * 8) for number in range(10)])

    def test_a_full_ring_waits_or_drops(self):
        producer, consumer = anydma.stream("host", "host", 8, 1)
        producer.take().commit()
        self.assertIsNone(producer.take(0.01))
        producer, consumer = anydma.stream("host", "host", SIZE, 2, drop_oldest=True)
        produce(producer, 5)
        self.assertEqual([frame.tag for frame in consumer], [103, 104])

    def test_a_frame_can_be_taken_before_it_arrives(self):
        gate, release = self.latch()
        producer, consumer = anydma.stream("host", "emu", 4)
        frame = producer.take()
        frame.commit(after=anydma.copy_async(frame, b"abcd", after=gate))
        with consumer.take(PATIENCE, early=True) as frame:
            self.assertFalse(frame.ready.done)
            release()
            frame.ready.wait()
            self.assertEqual(bytes(frame), b"abcd")

    def test_a_producer_that_fails_does_not_look_finished(self):
        producer, consumer = anydma.stream("host", "host", 4)
        with self.assertRaises(ZeroDivisionError), producer, producer.take() as frame:
            view = np.asarray(frame)
            view[:] = 7
            raise ZeroDivisionError
        with self.fails(errno.EPIPE, kind=BrokenPipeError):
            list(consumer)
        consumer.close()
        gc.collect()
        self.assertEqual(view.tolist(), [7] * 4)

    def test_a_frame_is_handed_on_once(self):
        producer, consumer = anydma.stream("host", "host", 4, 1)
        first = producer.take()
        first.give_back()
        second = producer.take(PATIENCE)
        with self.fails(errno.EINVAL):
            first.commit()
        with self.fails(errno.EBADF):
            anydma.copy(first, b"late")
        with self.fails(errno.ERANGE):
            second.commit(5)
        second.commit(0)
        self.assertEqual(bytes(consumer.take(PATIENCE)), b"")

    def test_the_callers_own_memory(self):
        ring, separate = bytearray(8), [bytearray(4), bytearray(4)]
        producer, consumer = anydma.stream(ring, separate, 4, 2)
        with producer, producer.take() as frame:
            anydma.copy(frame, b"abcd")
            self.assertFalse(resizable(ring))
        with consumer, consumer.take() as frame:
            self.assertEqual(separate[frame.index], b"abcd")
        self.assertTrue(resizable(ring) and resizable(separate[0]))


class Remote(Test):
    def test_another_process_produces(self):
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        source = """
            import anydma
            with anydma.connect("unix:socket") as peer:
                with anydma.Producer.open(peer, "frames", "emu") as producer:
                    for number in range(20):
                        with producer.take() as frame:
                            anydma.copy(frame, bytes([number]) * frame.nbytes)
        """
        with (
            anydma.listen("unix:socket") as server,
            anydma.Consumer.offer(server, "frames", "host", SIZE) as consumer,
            concurrent.futures.ThreadPoolExecutor() as pool,
        ):
            child = pool.submit(self.run_python, source)
            child.add_done_callback(lambda _: child.exception() and consumer.close())
            try:
                seen = [bytes(frame) for frame in consumer]
            finally:
                child.result()
        self.assertTrue(seen == [bytes([number]) * SIZE for number in range(20)])


if __name__ == "__main__":
    main()
