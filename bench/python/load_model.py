"""Races anydma.torch against other loaders: load_model.py [cold] [warm]

Each pass is a forked process, so that it starts with fresh memory and with its imports done. It is
timed from the first call until every byte is in memory, and then every tensor is checked.
"""

import json
import mmap
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy
import safetensors.torch
import torch
import xxhash
from loaders import MAPPED, OURS, RIVALS, Loader, Tensors

import anydma

T = TypeVar("T")

SHARDS, LAYERS, WIDTH, INNER = 4, 24, 2048, 5632
MIB = 1 << 20
MADV_POPULATE_WRITE = 23


class Model(NamedTuple):
    files: list[str]
    size: int
    digests: dict[str, str]


class WrongRoute(Exception):
    pass


class Pass(NamedTuple):
    seconds: float
    cpu_seconds: float
    spare_bytes: int
    """The peak of memory beyond the tensors."""


def in_child(work: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(work, *arguments).result()


def digests_of(tensors: Tensors) -> dict[str, str]:
    return {
        name: xxhash.xxh3_64_hexdigest(each.view(torch.uint8).numpy()) + f"{each.dtype}{each.shape}"
        for name, each in tensors.items()
    }


def model_make(folder: Path) -> Model:
    """The layers of a small Llama in bf16, saved in shards by the safetensors package."""
    shapes: dict[str, tuple[int, ...]] = {"norm1": (WIDTH,), "norm2": (WIDTH,)}
    shapes |= {name: (WIDTH, WIDTH) for name in "qkvo"}
    shapes |= {"up": (INNER, WIDTH), "gate": (INNER, WIDTH), "down": (WIDTH, INNER)}
    random = numpy.random.SFC64(0)
    digests: dict[str, str] = {}
    places: dict[str, str] = {}
    files, size = [], 0
    for shard in range(SHARDS):
        tensors = {
            f"layers.{layer}.{name}": torch.from_numpy(random.random_raw(numpy.prod(shape) // 4))
            .view(torch.bfloat16)
            .reshape(shape)
            for layer in range(shard * LAYERS // SHARDS, (shard + 1) * LAYERS // SHARDS)
            for name, shape in shapes.items()
        }
        path = folder / f"model-{shard}.safetensors"
        safetensors.torch.save_file(tensors, path)
        files.append(str(path))
        size += sum(each.nbytes for each in tensors.values())
        digests |= digests_of(tensors)
        places |= dict.fromkeys(tensors, path.name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return Model(files, size, digests)


def cache_set(model: Model, warm: bool) -> None:
    """Empties the page cache of the model, or fills it as an earlier run would have."""
    block = bytearray(4 * MIB)
    for path in model.files:
        with open(path, "rb", buffering=0) as file:
            os.fsync(file.fileno())
            if not warm:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while warm and file.readinto(block):
                pass


def memory_wake(size: int) -> None:
    """Touches memory and frees it, or a pass would be timed by how much the one before had used.

    A hypervisor takes back pages that have been free for a while, and is slow to return them.
    """
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as pages:
        pages.madvise(mmap.MADV_HUGEPAGE)
        pages.madvise(MADV_POPULATE_WRITE)


def memory_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) << 10


def pass_run(loader: Loader, model: Model, warm: bool) -> Pass:
    before, cpu, start = memory_bytes("VmRSS"), time.process_time(), time.perf_counter()
    tensors = loader.load(model.files)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    peak = memory_bytes("VmHWM") - before
    if peak < 0.99 * model.size or digests_of(tensors) != model.digests:
        raise RuntimeError(f"{loader.library} ({loader.settings}) did not load the model")
    if loader.library == OURS.library:
        stats = anydma.default_context().stats()
        if (stats.cached_bytes if warm else stats.direct_bytes) < 0.99 * model.size:
            raise WrongRoute(f"anydma did not take the route that was to be timed: {stats}")
    return Pass(seconds, cpu, peak - model.size)


def pass_staged(loader: Loader, model: Model, warm: bool) -> Pass:
    cache_set(model, warm)
    # Cold, a loader may fill the page cache too.
    memory_wake(model.size * (9 if warm else 17) // 8)
    return in_child(pass_run, loader, model, warm)


def race(loaders: list[Loader], model: Model, warm: bool, repeats: int) -> list[list[Pass]]:
    """Runs each in turn, in a rotating order."""
    passes: list[list[Pass]] = [[] for _ in loaders]
    for turn in range(repeats):
        for at in range(turn, turn + len(loaders)):
            loader = loaders[at % len(loaders)]
            try:
                one = pass_staged(loader, model, warm)
            except WrongRoute:  # once, as the system may have emptied the page cache meanwhile
                one = pass_staged(loader, model, warm)
            passes[at % len(loaders)].append(one)
    return passes


def best_settings(model: Model, warm: bool) -> list[Loader]:
    """For each rival, the better in three more passes of the two that a sweep finds fastest."""

    def ranked(loaders: list[Loader], repeats: int) -> list[Loader]:
        seconds = [median_of(passes) for passes in race(loaders, model, warm, repeats)]
        return [loaders[at] for at in numpy.argsort(seconds)]

    libraries = dict.fromkeys(rival.library for rival in RIVALS)
    swept = ranked(RIVALS, 1)
    final = ranked(
        [each for name in libraries for each in [it for it in swept if it.library == name][:2]], 3
    )
    return [next(each for each in final if each.library == name) for name in libraries]


def median_of(passes: list[Pass]) -> float:
    return statistics.median(each.seconds for each in passes)


def report_ratio(what: str, ratio: float, target: float | None) -> None:
    verdict = f"target {target}: {'met' if ratio >= target else 'MISSED'}" if target else ""
    print(f"  anydma to {what:44} {ratio:5.2f}  {verdict}")


def compare(model: Model, warm: bool) -> None:
    print(f"\nA model of {model.size / 2**30:.1f} GiB to torch's CPU, {'warm' if warm else 'cold'}")
    cache_set(model, False)
    loaders = [OURS, *best_settings(model, warm)]
    race([OURS], model, warm, 1)
    results = race(loaders, model, warm, max(2, int(os.environ.get("BENCH_REPEATS", 9))))
    for loader, passes in zip(loaders, results, strict=True):
        low, rate, high = statistics.quantiles(model.size / each.seconds / 1e9 for each in passes)
        cpu = statistics.median(each.cpu_seconds for each in passes) / model.size * 1e9
        spare = max(each.spare_bytes for each in passes) / MIB
        print(
            f"  {loader.library:25} {rate:6.2f} GB/s ({low:.2f} to {high:.2f}) {cpu:6.3f} CPU s/GB "
            f"{spare:5.0f} MiB more  {loader.settings}"
        )
    ours = median_of(results[0])
    ratios = {
        it.library: median_of(passes) / ours for it, passes in zip(loaders, results, strict=True)
    }
    del ratios[OURS.library]
    if not warm:
        report_ratio("safetensors, either way", min(ratios["safetensors"], ratios[MAPPED]), 2)
    report_ratio(MAPPED, ratios.pop(MAPPED), 1)
    report_ratio("the fastest that owns its memory", min(ratios.values()), 1)


def main() -> None:
    with tempfile.TemporaryDirectory(
        "", "anydma-bench-", os.environ.get("BENCH_DIR", ".")
    ) as folder:
        model = in_child(model_make, Path(folder))
        for state in sys.argv[1:] or ["cold", "warm"]:
            compare(model, {"cold": False, "warm": True}[state])


if __name__ == "__main__":
    main()
