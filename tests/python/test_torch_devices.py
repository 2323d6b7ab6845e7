"""torch's GPU devices, by a mock of torch over the stand-in drivers. Run one class at a time."""

import ctypes
import errno
import sys
import threading
import warnings
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import safetensors.numpy as theirs
from harness import KIB, Test, main, pattern, require_standin
from samples import array_of, contents

sys.path.insert(0, str(Path(__file__).parent / "mock"))

import drivers  # noqa: E402
import torch  # noqa: E402

import anydma  # noqa: E402
import anydma.torch as ours  # noqa: E402
from anydma import _torch_loading, _torch_memory  # noqa: E402

ARRAYS = {
    "large": array_of(np.dtype("f4"), (3, 40 * KIB)),
    "rows": array_of(np.dtype(ml_dtypes.bfloat16), (301, 257)),
    "empty": array_of(np.dtype("i2"), (0, 3)),
    "scalar": array_of(np.dtype("u1"), ()),
}


class Device:
    """What holds on every kind of device."""

    def setUp(self):
        super().setUp()
        self.path = self.folder / "model.safetensors"
        theirs.save_file(ARRAYS, self.path)
        torch.own_copies.clear()
        anydma.default_context().close()
        self.enterContext(mock.patch.object(_torch_loading, "_WINDOW_BYTES", 64 * KIB))
        self.enterContext(warnings.catch_warnings(action="error"))

    def assert_round_trip(self):
        loaded = ours.load_file(self.path, f"{torch.kind}:1")
        self.assertEqual(
            {name: (each.dtype.name, each.shape, each.tobytes()) for name, each in loaded.items()},
            {name: (each.dtype.name, each.shape, each.tobytes()) for name, each in ARRAYS.items()},
        )
        self.assertEqual({str(each.device) for each in loaded.values()}, {f"{torch.kind}:1"})
        part = ours.safe_open(self.path, device=0).get_slice("large")[1:, 5::2]
        self.assertTrue(part.tobytes() == ARRAYS["large"][1:, 5::2].tobytes())
        ours.save_file(loaded, self.folder / "again")
        self.assertEqual(contents(theirs.load_file(self.folder / "again")), contents(ARRAYS))

    def assert_goes_through_torch(self, reason):
        with self.assertWarnsRegex(RuntimeWarning, reason):
            self.assert_round_trip()
        self.assertLessEqual(max(torch.own_copies), 64 * KIB)

    def assert_numbered_the_other_way(self):
        for index in range(2):
            tensor = torch.empty([4], dtype=torch.uint8, device=index)
            self.assertEqual(anydma.wrap(tensor).device, f"{self.ours}:{1 - index}")

    def write_later(self, tensor, data):
        """Puts a write in torch's current stream, behind work that takes a while."""
        self.source = torch.empty([len(data)], dtype=torch.uint8)
        anydma.copy(self.source, data)
        release = torch.drivers[tensor.device.index].hold()
        tensor.copy_(self.source, non_blocking=True)
        timer = threading.Timer(0.15, release)
        timer.start()
        self.addCleanup(timer.join)

    def test_load_and_save_without_torchs_copy(self):
        self.assert_round_trip()
        self.assertEqual(torch.own_copies, [])

    def test_devices_are_matched_by_uuid(self):
        with mock.patch.object(self.runtime, "hidden", ["pci_bus_id"]):
            self.assert_numbered_the_other_way()

    def test_a_device_that_cannot_be_matched_still_works(self):
        with mock.patch.object(self.runtime, "hidden", ["uuid", "pci_bus_id"]):
            self.assert_goes_through_torch("UUID or PCI address")

    def test_a_save_comes_after_the_current_stream(self):
        tensor = torch.empty([KIB], dtype=torch.uint8, device=0)
        anydma.copy(tensor, bytes(KIB))
        self.write_later(tensor, pattern(KIB))
        ours.save_file({"t": tensor}, self.path)
        self.assertEqual(theirs.load_file(self.path)["t"].tobytes(), pattern(KIB))

    def test_a_load_comes_after_what_last_used_its_memory(self):
        size = ARRAYS["rows"].nbytes
        reused = torch.empty(ARRAYS["rows"].shape, dtype=torch.bfloat16, device=0)
        file = ours.safe_open(self.path, device=0)
        file.get_tensor("rows")
        self.write_later(reused, bytes(size))
        with mock.patch.object(torch, "empty", return_value=reused):
            file.get_tensor("rows")
        self.assertTrue(reused.tobytes() == ARRAYS["rows"].tobytes())

    def test_each_copy_of_blocks_comes_after_the_stream(self):
        tensor, out = torch.empty([4, 256], dtype=torch.uint8, device=0), np.zeros((2, 256), "u1")
        cache = anydma.Layout.of(tensor)
        anydma.copy(tensor, bytes(KIB))
        self.write_later(tensor, pattern(KIB))
        anydma.copy_blocks(anydma.Layout.of(out), None, cache, [2, 3])
        self.assertEqual(out.tobytes(), pattern(KIB)[512:])

    def test_a_frame_is_sent_after_the_stream(self):
        tensor = torch.empty([KIB], dtype=torch.uint8, device=0)
        anydma.copy(tensor, bytes(KIB))
        producer, consumer = anydma.stream([tensor], "host", KIB, 1)
        with producer.take():
            self.write_later(tensor, pattern(KIB))
        with consumer.take() as frame:
            self.assertEqual(bytes(frame), pattern(KIB))

    def test_each_copy_of_a_wrapped_tensor_comes_after_the_stream(self):
        tensor = torch.empty([KIB], dtype=torch.uint8, device=1)
        region = anydma.wrap(tensor)
        anydma.copy(region, bytes(KIB))
        self.write_later(tensor, pattern(KIB))
        self.assertEqual(region.tobytes(), pattern(KIB))


class Gpu(Device):
    def test_devices_are_matched_by_pci_address(self):
        with mock.patch.object(self.runtime, "hidden", ["uuid"]):
            self.assert_numbered_the_other_way()

    def test_dlpack_out_and_in_again(self):
        with anydma.open_model(self.path) as model:
            tensor = model.load(f"{self.ours}:1")["rows"]
        self.assertEqual(tensor.__dlpack_device__(), (self.dlpack_type, 1))
        foreign = mock.Mock(["__dlpack__", "__dlpack_device__"])
        foreign.__dlpack__ = mock.Mock(wraps=tensor.__dlpack__)
        foreign.__dlpack_device__ = tensor.__dlpack_device__
        region = anydma.wrap(foreign)
        self.assertEqual((region.device, region.address), (tensor.device, tensor.address))
        self.assertTrue(region.tobytes() == ARRAYS["rows"].tobytes())
        streams = [call.kwargs["stream"] for call in foreign.__dlpack__.call_args_list]
        self.assertEqual(streams, [self.default_stream] * 2)


class Cuda(Gpu, Test):
    ours, dlpack_type, default_stream = "cuda", 2, 1

    @classmethod
    def setUpClass(cls):
        require_standin("libcuda.so.1")
        cls.runtime = torch.install("cuda", drivers.Cuda)


class Rocm(Gpu, Test):
    ours, dlpack_type, default_stream = "hip", 10, 0

    @classmethod
    def setUpClass(cls):
        require_standin("libamdhip64.so.6")
        cls.runtime = torch.install("cuda", drivers.Hip, hip="6.3")


class Xpu(Device, Test):
    ours = "ze"

    @classmethod
    def setUpClass(cls):
        require_standin("libze_standin_gpu.so")
        cls.runtime = torch.install("xpu", drivers.LevelZero)
        cls.make_queue = ctypes.CDLL("libsycl.so.9").standin_queue
        cls.make_queue.restype = ctypes.c_void_p

    def setUp(self):
        super().setUp()
        _torch_memory._xpu_context.cache_clear()
        self.runtime.sycl_queue = self.make_queue(2, drivers.LevelZero.context)

    def test_sycl_on_opencl_still_works(self):
        self.runtime.sycl_queue = self.make_queue(1, None)
        self.assert_goes_through_torch("not running on Level Zero")
        with self.fails(errno.ENOTSUP):
            anydma.wrap(torch.empty([4], dtype=torch.uint8, device=0))

    def test_a_context_that_does_not_know_the_memory_still_works(self):
        stranger = anydma.alloc("ze:0", 1)
        self.runtime.sycl_queue = self.make_queue(2, ctypes.c_void_p(stranger.native().context))
        self.assert_goes_through_torch("cannot wrap")

    def test_a_libsycl_without_our_members_still_works(self):
        with mock.patch("anydma._sycl._library", return_value=ctypes.CDLL("libc.so.6")):
            self.assert_goes_through_torch("SYCL's context cannot be had")


if __name__ == "__main__":
    main()
