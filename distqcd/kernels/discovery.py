"""Find this process's GPU without importing CuPy on machines that have none."""

from __future__ import annotations

from functools import cache
from importlib.util import find_spec

from distqcd.errors import SetupError
from distqcd.kernels.device import Device


@cache
def why_no_gpu() -> str | None:
    """None if a GPU is visible."""
    if find_spec("cupy") is None:
        return "CuPy is not installed (it comes with the extras cuda12 and cuda13)"
    try:
        from cupy.cuda import runtime

        return None if runtime.getDeviceCount() else "CUDA sees no device"
    except (ImportError, RuntimeError) as error:
        return f"CUDA sees no device ({str(error).strip().splitlines()[0]})"


def open_gpu(local_rank: int) -> Device:
    from distqcd.kernels.gpu import gpu

    try:
        return gpu(local_rank)
    except RuntimeError as error:
        raise SetupError(f"the GPU cannot be used: {error}") from None
