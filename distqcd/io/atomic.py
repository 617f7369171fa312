"""Files that appear under their names only when they are complete and on the disk."""

from __future__ import annotations

import fcntl
import os
import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from distqcd.comm.communicator import Communicator
from distqcd.errors import InputError

DRAFTS = ".*.????????.part"
_LOCK_SECONDS = 3


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's errors into ones that name `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def require_writable(path: Path) -> None:
    """Make the folder of `path` and try it, to find a fault before the work."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") if path.exists() else tempfile.TemporaryFile(dir=path.parent):
            pass


def draft_of(path: Path) -> Path:
    return path.parent / f".{path.name[:50]}.{secrets.token_hex(4)}.part"


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(draft: Path, path: Path, previous: Path | None = None) -> None:
    """Rename the draft. A file that is there already is replaced, or becomes `previous`."""
    sync(draft)
    if previous and path.exists():
        path.replace(previous)
    draft.replace(path)
    with suppress(OSError):  # Some file systems cannot sync a folder.
        sync(path.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which becomes `path` if the block ends without an error."""
    draft = draft_of(path)
    try:
        with writing(path):
            yield draft
            publish(draft, path)
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def exclusive(folder: Path, patience: float = _LOCK_SECONDS) -> Iterator[None]:
    """Keep other jobs out of the folder. The system ends the lock with this process."""
    require_writable(path := folder / ".lock")
    with writing(path):
        file = path.open("ab")
    # The ranks of a job that was just killed may take a moment to let go.
    deadline = time.monotonic() + patience
    with file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise InputError(f"another job is running in {folder}") from None
                time.sleep(0.05)
            except OSError as error:
                raise InputError(
                    f"the file system of {folder} has no flock: {error.strerror}"
                ) from None
        yield


@contextmanager
def exclusive_for(comm: Communicator, folder: Path | None) -> Iterator[None]:
    """`exclusive`, if there is a folder. Collective."""
    with ExitStack() as stack:
        if folder is not None:
            comm.on_root(lambda: stack.enter_context(exclusive(folder)))
        yield
