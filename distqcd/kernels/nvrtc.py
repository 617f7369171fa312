"""CUDA source to machine code. This needs CuPy and NVRTC, but no GPU."""

from __future__ import annotations

from distqcd.errors import SetupError
from distqcd.kernels.cache import cached


def cubin(source: str, architecture: str, registers: int = 255, marches: bool = False) -> bytes:
    """Compile for `architecture`, such as "90". Only the FMAs that the tracer wrote are fused."""
    from cupy.cuda import nvrtc

    options = [
        f"-arch=sm_{architecture}",
        f"--maxrregcount={registers}",
        "--fmad=false",
        "-w",
        f"-DMARCHES={int(marches)}",
    ]

    def build() -> bytes:
        program = nvrtc.createProgram(source, "kernel.cu", [], [])
        try:
            nvrtc.compileProgram(program, options)
            # CuPy drops the last byte, taking it for the end of a string.
            return bytes(nvrtc.getCUBIN(program)) + b"\0"
        except nvrtc.NVRTCError:
            raise SetupError(f"NVRTC failed:\n{nvrtc.getProgramLog(program)[:2000]}") from None
        finally:
            nvrtc.destroyProgram(program)

    return cached(f"NVRTC {nvrtc.getVersion()}{options}{source}", build)
