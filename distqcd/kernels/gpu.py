"""Kernels as CUDA, launched through CuPy on its current stream."""

from __future__ import annotations

import itertools
import json
import math
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import cupy
import cupyx
import numpy as np
import numpy.typing as npt
from cupy.cuda import runtime

from distqcd.errors import SetupError
from distqcd.kernels.arguments import address_of
from distqcd.kernels.cache import cached, private_copy
from distqcd.kernels.device import Call, Device, Record
from distqcd.kernels.memory import Array
from distqcd.kernels.nvrtc import cubin
from distqcd.kernels.program import Domain, Program
from distqcd.kernels.tiling import WARP, Tile, candidate_tiles, ceil_div, default_tile

# Registers per thread to try, by bytes of the arithmetic type, and the spill that rules one out.
_REGISTER_LIMITS = {4: (255, 168, 128, 96, 80, 64), 8: (255, 168, 128, 96)}
_SPILLED_BYTES = 64
_PAGE_BYTES = 1 << 21
_ZERO, _ONE = np.zeros(1, np.complex64), np.ones(1, np.complex64)
_Shape = tuple[int, Tile]
# Smaller launches are bound by latency, whatever their shape.
_TUNED_THREADS, _TIMED_THREADS = 1 << 16, 1 << 22


class GPU(Device):
    kind = "gpu"
    array_type = cupy.ndarray
    vector_bytes = 0
    linalg = cupy.linalg
    packs_halves = shrinks_links = True

    def __init__(self, index: int) -> None:
        super().__init__()
        device = cupy.cuda.Device(index)
        device.use()
        properties = runtime.getDeviceProperties(index)
        self.description = properties["name"].decode()
        # The instances of a partitioned GPU share their bus address.
        self.memory_id = f"{device.pci_bus_id} {bytes(properties['uuid'])[:4].hex()}"
        self._architecture = device.compute_capability
        self._side = cupy.cuda.Stream(non_blocking=True, priority=-1)
        self._capture = cupy.cuda.Stream(non_blocking=True)
        self._event = cupy.cuda.Event(disable_timing=True)
        self._kernels: dict[tuple[Program, int, bool], Any] = {}
        self.tuned: dict[tuple[Program, Domain], _Shape] = {}

    def _kernel(self, program: Program, registers: int, marches: bool = False) -> Any:
        if (program, registers, marches) not in self._kernels:
            binary = cubin(program.source("cuda"), self._architecture, registers, marches)
            with private_copy(binary, ".cubin") as path:
                self._kernels[program, registers, marches] = cupy.RawModule(path=path).get_function(
                    "run"
                )
        return self._kernels[program, registers, marches]

    def _call(self, program: Program, record: Record, extents: Record, domain: Domain) -> Call:
        if program.variant.folds:
            return partial(
                self._kernel(program, 64), (domain.columns,), (1024,), _opaque(record, extents)
            )

        tuned = domain.plane and domain.rows * domain.items * domain.columns >= _TUNED_THREADS
        if tuned and (program, domain) not in self.tuned:
            key = f"tile {self.description}{domain}{program.source('cuda')}"
            tune = partial(self._fastest, program, record, extents, domain)
            registers, tile = json.loads(cached(key, tune))
            self.tuned[program, domain] = registers, Tile(*tile)
        shape = self.tuned.get((program, domain), (255, default_tile(domain)))
        return self._shaped(program, record, extents, domain, shape)

    def _shaped(
        self, program: Program, record: Record, extents: Record, domain: Domain, shape: _Shape
    ) -> Call:
        registers, tile = shape
        grid, block, tiling = tile.shape(domain)
        return partial(
            self._kernel(program, registers, tile.march > 1),
            grid,
            block,
            _opaque(record, extents, tiling),
        )

    def _fastest(self, program: Program, record: Record, extents: Record, domain: Domain) -> bytes:
        # A large lattice is timed on its first rows, and always with all columns.
        domain = replace(
            domain, rows=min(domain.rows, max(8, _TIMED_THREADS // domain.items // domain.columns))
        )
        trial = extents.copy()
        trial["active"], trial["extents"][0, 0] = 0, domain.rows

        def time(repeats: int, shape: _Shape) -> float:
            return _milliseconds(self._shaped(program, record, trial, domain, shape), repeats)

        builds = list(
            itertools.product(_REGISTER_LIMITS[program.variant.arithmetic.itemsize], (False, True))
        )
        source = program.source("cuda")
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda build: cubin(source, self._architecture, *build), builds))
        kernels = {build: self._kernel(program, *build) for build in builds}
        least_spilled = min(kernel.local_size_bytes for kernel in kernels.values())
        shapes = [
            (limit, tile)
            for (limit, marches), kernel in kernels.items()
            if kernel.local_size_bytes <= least_spilled + _SPILLED_BYTES
            for tile in candidate_tiles(domain, kernel.num_regs, 4 if marches else 1)
        ]
        shapes.sort(key=partial(time, 1))
        finalists = {
            (limit, tile._replace(slab=tile.slab * halves // 2, march=tile.march * longer))
            for limit, tile in shapes[:5]
            for halves in (1, 2, 4)
            for longer in ((1, 2, 4) if tile.march > 1 else (1,))
        }
        return json.dumps(min(finalists, key=partial(time, 4))).encode()

    def _slots_per_row(self, domain: Domain, lanes: int) -> int:
        return ceil_div(domain.items, WARP)

    def bind_product(self, out: Array, a: Array, b: Array, *, adjoint: bool, rough: bool) -> Call:
        from cupy.cuda import cublas

        def operand(array: Array) -> tuple[int, ...]:
            return array.data.ptr, runtime.CUDA_C_32F, array.shape[2], math.prod(array.shape[1:])

        # cuBLAS sees each matrix transposed, so the factors change places.
        multiply = partial(
            cublas.gemmStridedBatchedEx,
            cupy.cuda.device.get_cublas_handle(),
            *(cublas.CUBLAS_OP_C if adjoint else cublas.CUBLAS_OP_N, cublas.CUBLAS_OP_N),
            *(out.shape[2], out.shape[1], a.shape[2], _ONE.ctypes.data, *operand(b), *operand(a)),
            *(_ZERO.ctypes.data, *operand(out), len(out)),
            cublas.CUBLAS_COMPUTE_32F_FAST_TF32 if rough else cublas.CUBLAS_COMPUTE_32F,
            cublas.CUBLAS_GEMM_DEFAULT,
        )
        return partial(_holding, multiply, (out, a, b))

    def empty(self, shape: tuple[int, ...], dtype: npt.DTypeLike) -> Array:
        return cupy.empty(shape, dtype)

    def pinned(self, shape: tuple[int, ...], dtype: npt.DTypeLike) -> npt.NDArray[Any]:
        return np.asarray(cupyx.empty_pinned(shape, dtype))

    def copy(self, destination: Array, source: Array) -> None:
        addresses, stream = map(address_of, (destination, source)), cupy.cuda.get_current_stream()
        runtime.memcpyAsync(*addresses, source.nbytes, runtime.memcpyDefault, stream.ptr)

    def to_host(self, array: Array) -> npt.NDArray[Any]:
        return np.asarray(cupy.asnumpy(array))

    def synchronize(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def mark(self) -> Call:
        event = cupy.cuda.Event(disable_timing=True)
        event.record()
        wait: Call = event.synchronize
        return wait

    def shareable(self, size: int) -> tuple[Array, object]:
        # A handle names a whole allocation of whole pages, so this bypasses the pool.
        with _ipc_errors():
            if runtime.memGetInfo()[0] < size + 2 * _PAGE_BYTES:
                cupy.get_default_memory_pool().free_all_blocks()
            memory = cupy.cuda.Memory(max(size, _PAGE_BYTES))
            array = cupy.ndarray((size,), np.uint8, cupy.cuda.MemoryPointer(memory, 0))
            array.fill(0)
            return array, runtime.ipcGetMemHandle(memory.ptr)

    def open_shared(self, handle: Any, size: int) -> Array:
        with _ipc_errors():
            mapping = _Mapping(handle)
        memory = cupy.cuda.UnownedMemory(mapping.address, size, mapping, runtime.getDevice())
        return cupy.ndarray((size,), np.uint8, cupy.cuda.MemoryPointer(memory, 0))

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
        with self._capture as stream:
            stream.begin_capture()
            call()
            graph = stream.end_capture()
        launch: Call = graph.launch
        return partial(_holding, launch, call)


def _opaque(*records: Record) -> tuple[Record, ...]:
    """CuPy would otherwise describe every field of a record at every launch."""
    return tuple(record.view(f"V{record.itemsize}") for record in records)


class _Mapping:
    """Another process's memory, open for as long as an array refers to it."""

    def __init__(self, handle: bytes) -> None:
        self.address = runtime.ipcOpenMemHandle(handle)
        weakref.finalize(self, runtime.ipcCloseMemHandle, self.address).atexit = False


@contextmanager
def _ipc_errors() -> Iterator[None]:
    try:
        yield
    except runtime.CUDARuntimeError as error:
        raise SetupError(f"the GPUs of a node cannot share memory: {error}") from None


def _holding(launch: Call, _arrays: object) -> None:
    """Neither a graph nor cuBLAS keeps its arrays alive."""
    launch()


def _milliseconds(call: Call, repeats: int) -> float:
    start, stop = cupy.cuda.Event(), cupy.cuda.Event()
    call()
    start.record()
    for _ in range(repeats):
        call()
    stop.record()
    stop.synchronize()
    return float(cupy.cuda.get_elapsed_time(start, stop))


_opened: list[GPU] = []


def gpu(local_rank: int) -> GPU:
    """The GPU of a rank that sees all of its node's GPUs or only its own. It never changes."""
    if not _opened:
        _opened.append(GPU(local_rank % runtime.getDeviceCount()))
    return _opened[0]
