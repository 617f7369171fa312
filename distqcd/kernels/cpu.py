"""Kernels as SIMD C, built by the system's compiler."""

from __future__ import annotations

import ctypes
import math
import os
import platform
import shlex
import subprocess
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import psutil
from threadpoolctl import ThreadpoolController

from distqcd.errors import SetupError
from distqcd.kernels.cache import cached, private_copy
from distqcd.kernels.device import Call, Device, Record
from distqcd.kernels.memory import Array
from distqcd.kernels.program import Domain, Program

# Only the FMAs that the tracer wrote are fused, so a site rounds alike with any number of lanes.
_FLAGS = ["-O1", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-fPIC", "-w"]
# These passes find nothing in traced code, and take a tenth of the time.
_GCC_FLAGS = ["-fno-tree-pta", "-fno-tree-dse", "-fno-dse", "-fno-tree-fre", "-pipe"]
_CACHE_LINE, _CLOSE_ON_EXEC = 64, 1
_CGROUPS = Path("/sys/fs/cgroup")


@cache
def _limited_cgroups() -> list[Path]:
    """Slurm and containers cap memory through a version 2 control group or one of its parents."""
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().splitlines()[-1].partition("::/")[2])
        limits = [_CGROUPS / group / "memory.max" for group in (own, *own.parents)]
        return [path.parent for path in limits if path.exists() and "max" not in path.read_text()]
    return []


def _room_in_cgroups() -> Iterator[int]:
    for group in _limited_cgroups():
        usage = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        yield int((group / "memory.max").read_text()) - int(usage["anon"]) - int(usage["shmem"])


class CPU(Device):
    kind = "cpu"
    memory_id = "host"
    array_type = np.ndarray
    linalg = np.linalg

    def __init__(self) -> None:
        super().__init__()
        native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
        compiler = shlex.split(os.environ.get("CC") or "cc")
        self._command = [*compiler, *_FLAGS, *shlex.split(os.environ.get("DISTQCD_CFLAGS", native))]
        # The predefined macros identify the compiler and the instruction set.
        self._macros = "\n".join(sorted(self._run_compiler(["-dM", "-E"], "").splitlines()))
        if "__clang__" not in self._macros:
            self._command += _GCC_FLAGS
        self.vector_bytes = (
            64 if "AVX512F" in self._macros else 32 if "AVX2" in self._macros else 16
        )
        self.description = f"CPU ({platform.machine()}, {8 * self.vector_bytes}-bit SIMD)"
        self._functions: dict[Program, Any] = {}

    def _run_compiler(self, options: list[str], source: str) -> str:
        command = [*self._command, "-xc", "-", *options]
        try:
            done = subprocess.run(
                command, input=source, text=True, capture_output=True, check=False
            )
        except OSError as error:
            raise SetupError(
                f"the CPU kernels need a C compiler, and '{command[0]}' cannot be run"
                f" ({error.strerror}): install gcc or clang, or name one in CC"
            ) from None
        if done.returncode:
            raise SetupError(f"the C compiler failed: {shlex.join(command)}\n{done.stderr[:2000]}")
        return done.stdout

    def _compile(self, source: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "kernel.so")
            self._run_compiler(["-shared", "-o", str(library), "-lm"], source)
            return library.read_bytes()

    def _call(self, program: Program, record: Record, extents: Record, domain: Domain) -> Call:
        if program not in self._functions:
            source = program.source("cpu")
            key = f"{self._command}{self._macros}{source}"
            with private_copy(cached(key, partial(self._compile, source)), ".so") as path:
                self._functions[program] = ctypes.CDLL(path).run
        return partial(self._functions[program], record.tobytes(), extents.tobytes())

    def _slots_per_row(self, domain: Domain, lanes: int) -> int:
        return lanes if domain.items else 0

    def bind_product(self, out: Array, a: Array, b: Array, *, adjoint: bool, rough: bool) -> Call:
        @np.errstate(invalid="ignore", over="ignore")
        def multiply() -> None:
            if adjoint:  # The left factor is the smaller one.
                np.conj(np.matmul(a.conj(), b.swapaxes(1, 2), out=out), out=out)
            else:
                np.matmul(a, b, out=out)

        return multiply

    def empty(self, shape: tuple[int, ...], dtype: npt.DTypeLike) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        raw = np.empty(size + _CACHE_LINE, np.uint8)
        start = -raw.ctypes.data % _CACHE_LINE
        return raw[start : start + size].view(dtype).reshape(shape)

    def pinned(self, shape: tuple[int, ...], dtype: npt.DTypeLike) -> npt.NDArray[Any]:
        return np.empty(shape, dtype)

    def copy(self, destination: Array, source: Array) -> None:
        np.copyto(destination, source, casting="no")

    def to_host(self, array: Array) -> npt.NDArray[Any]:
        return np.asarray(array)

    def synchronize(self) -> None:
        pass

    def mark(self) -> Call:
        return self.synchronize

    def shareable(self, size: int) -> tuple[Array, object]:
        # conda's Python lacks os.memfd_create.
        if (descriptor := ctypes.CDLL(None).memfd_create(b"distqcd", _CLOSE_ON_EXEC)) < 0:
            raise SetupError("ranks on one node cannot share memory: memfd_create fails")
        os.ftruncate(descriptor, size)
        handle = f"/proc/{os.getpid()}/fd/{descriptor}", os.fstat(descriptor)
        array = self.open_shared(handle, size)
        weakref.finalize(array, os.close, descriptor)
        return array, handle

    def open_shared(self, handle: Any, size: int) -> Array:
        path, status = handle
        try:
            # In another process namespace, the path may name some other file.
            if not os.path.samestat(Path(path).stat(), status):
                raise OSError("they do not see each other's processes")
            return np.asarray(np.memmap(path, np.uint8, "r+", shape=size))
        except OSError as error:
            raise SetupError(f"ranks on one node cannot share memory: {error}") from None

    def free_bytes(self) -> int:
        return min([psutil.virtual_memory().available, *_room_in_cgroups()])

    def held_bytes(self, *, trim: bool = False) -> int:
        return int(psutil.Process().memory_info().rss)

    def side_stream(self, *, after_main: bool) -> AbstractContextManager[object]:
        return nullcontext()

    def join_side_stream(self) -> None:
        pass

    def replayed(self, call: Call) -> Call:
        return call


@cache
def _thread_pools() -> Any:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    """A rank has one core, and NumPy's BLAS would start threads on all of them."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limit


@cache
def cpu() -> CPU:
    return CPU()
