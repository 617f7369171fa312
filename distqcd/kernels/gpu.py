"""Kernels as CUDA, launched through CuPy on its current stream."""

from __future__ import annotations

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import cupy
import cupyx
import numpy as np
import numpy.typing as npt
from cupy.cuda import runtime

from distqcd.kernels.cache import cached, private_copy
from distqcd.kernels.device import Call, Device, Record
from distqcd.kernels.memory import Array
from distqcd.kernels.nvrtc import cubin
from distqcd.kernels.program import Domain, Program
from distqcd.kernels.tiling import WARP, Tile, candidate_tiles, ceil_div

# Registers per thread to try, by bytes of the arithmetic type. The first is the untuned choice.
_REGISTER_LIMITS = {4: (128, 96, 80), 8: (255, 168, 128)}
# Smaller launches are bound by latency, whatever their shape.
_TUNED_THREADS = 1 << 16


class GPU(Device):
    kind = "gpu"
    array_type = cupy.ndarray
    vector_bytes = 0

    def __init__(self, index: int) -> None:
        super().__init__()
        device = cupy.cuda.Device(index)
        device.use()
        self.description = runtime.getDeviceProperties(index)["name"].decode()
        self.memory_id = device.pci_bus_id
        self._architecture = device.compute_capability
        self._side = cupy.cuda.Stream(non_blocking=True, priority=-1)
        self._capture = cupy.cuda.Stream(non_blocking=True)
        self._event = cupy.cuda.Event(disable_timing=True)
        self._kernels: dict[tuple[Program, int], Any] = {}
        self.tuned: dict[tuple[Program, Domain], tuple[int, Tile]] = {}

    def _kernel(self, program: Program, registers: int) -> Any:
        if (program, registers) not in self._kernels:
            binary = cubin(program.source("cuda"), self._architecture, registers)
            with private_copy(binary, ".cubin") as path:
                self._kernels[program, registers] = cupy.RawModule(path=path).get_function("run")
        return self._kernels[program, registers]

    def _call(self, program: Program, record: Record, extents: Record, domain: Domain) -> Call:
        if program.variant.folds:
            return partial(self._kernel(program, 64), (domain.columns,), (1024,), (record, extents))

        def shaped(registers: int, tile: Tile) -> Call:
            grid, block, tiling = tile.shape(domain)
            return partial(self._kernel(program, registers), grid, block, (record, extents, tiling))

        if not domain.plane or domain.rows * domain.items * domain.columns < _TUNED_THREADS:
            return shaped(255, Tile())

        def fastest() -> bytes:
            limits = _REGISTER_LIMITS[program.variant.arithmetic.itemsize]
            with ThreadPoolExecutor() as pool:
                list(pool.map(partial(cubin, program.source("cuda"), self._architecture), limits))
            shapes = [
                (limit, tile)
                for limit in limits
                for tile in candidate_tiles(domain, self._kernel(program, limit).num_regs)
            ]
            shapes.sort(key=lambda shape: _milliseconds(shaped(*shape), 1))
            shapes = [
                (n, t._replace(slab=t.slab * k // 2)) for n, t in shapes[:4] for k in (1, 2, 4)
            ]
            return json.dumps(min(shapes, key=lambda s: _milliseconds(shaped(*s), 4))).encode()

        # Tuning waits for the first call, when the arguments hold real data.
        @cache
        def tuned() -> Call:
            if (program, domain) not in self.tuned:
                key = f"tile {self.description}{domain}{program.source('cuda')}"
                registers, tile = json.loads(cached(key, fastest))
                self.tuned[program, domain] = registers, Tile(*tile)
            return shaped(*self.tuned[program, domain])

        return lambda: tuned()()

    def _slots_per_row(self, domain: Domain, lanes: int) -> int:
        return ceil_div(domain.items, WARP)

    def empty(self, shape: tuple[int, ...], dtype: npt.DTypeLike) -> Array:
        return cupy.empty(shape, dtype)

    def pinned(self, shape: tuple[int, ...], dtype: npt.DTypeLike) -> npt.NDArray[Any]:
        return np.asarray(cupyx.empty_pinned(shape, dtype))

    def copy(self, destination: Array, source: Array) -> None:
        to, start = (
            array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr
            for array in (destination, source)
        )
        stream = cupy.cuda.get_current_stream()
        runtime.memcpyAsync(to, start, source.nbytes, runtime.memcpyDefault, stream.ptr)

    def to_host(self, array: Array) -> npt.NDArray[Any]:
        return np.asarray(cupy.asnumpy(array))

    def synchronize(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def free_bytes(self) -> int:
        return int(runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())

    def held_bytes(self, *, trim: bool = False) -> int:
        if trim:
            cupy.get_default_memory_pool().free_all_blocks()
        free, total = runtime.memGetInfo()
        return int(total - free)

    def side_stream(self, *, after_main: bool) -> AbstractContextManager[object]:
        if after_main:
            self._event.record()
            self._side.wait_event(self._event)
        stream: AbstractContextManager[object] = self._side
        return stream

    def join_side_stream(self) -> None:
        self._event.record(self._side)
        cupy.cuda.get_current_stream().wait_event(self._event)

    def replayed(self, call: Call) -> Call:
        graph = None

        def replay() -> None:
            nonlocal graph
            if graph is not None:
                graph.launch()
                return
            call()  # The first run tunes, which a capture does not allow.
            with self._capture as stream:
                stream.begin_capture()
                call()
                graph = stream.end_capture()

        return replay


def _milliseconds(call: Call, repeats: int) -> float:
    start, stop = cupy.cuda.Event(), cupy.cuda.Event()
    call()
    start.record()
    for _ in range(repeats):
        call()
    stop.record()
    stop.synchronize()
    return float(cupy.cuda.get_elapsed_time(start, stop))


@cache
def gpu(local_rank: int) -> GPU:
    """The GPU of a rank that sees either all of its node's GPUs or only its own."""
    return GPU(local_rank % runtime.getDeviceCount())
