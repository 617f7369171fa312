"""The on-disk cache of compiled kernels and tuned launch shapes.

It only ever saves time. Each entry starts with its own digest, so a damaged or half-visible one is
rebuilt, and a folder that cannot be used is ignored.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from pathlib import Path

import platformdirs
from filelock import FileLock

from distqcd.errors import SetupError

_LOCK_SECONDS = 60
_DIGEST_BYTES = 32


def cache_folder() -> Path:
    return Path(os.environ.get("DISTQCD_CACHE") or platformdirs.user_cache_dir("distqcd"))


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """The bytes stored under `key`. Of processes that miss together, only one builds."""
    path = cache_folder() / sha256(key.encode()).hexdigest()
    if (content := _read(path)) is not None:
        return content
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock"), timeout=_LOCK_SECONDS))
        if (content := _read(path)) is None:
            content = build()
            _write(path, content)
    return content


def _digest(path: Path, content: bytes) -> bytes:
    return sha256(path.name.encode() + content).digest()


def _read(path: Path) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    content = entry[_DIGEST_BYTES:]
    return content if entry[:_DIGEST_BYTES] == _digest(path, content) else None


def _write(path: Path, content: bytes) -> None:
    with suppress(OSError), tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "entry")
        draft.write_bytes(_digest(path, content) + content)
        draft.replace(path)


@contextmanager
def private_copy(binary: bytes, suffix: str) -> Iterator[str]:
    """A path to load `binary` from, which no other process can change.

    Its name holds the digest because the dynamic loader takes equal paths for equal libraries.
    """
    try:
        with tempfile.NamedTemporaryFile(suffix=sha256(binary).hexdigest() + suffix) as file:
            file.write(binary)
            file.flush()
            yield file.name
    except OSError as error:
        raise SetupError(f"cannot load a kernel through the folder in TMPDIR: {error}") from None
