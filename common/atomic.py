"""File locks, and files that appear complete or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

TEMPORARY_PREFIX = ".writing-"
_UUID_PATTERN = "[0-9a-f]" * 32


@contextmanager
def hold_lock(path: Path, timeout: float = -1) -> Iterator[None]:
    """Hold an exclusive lock, which the operating system releases if the process is killed.

    Raises TimeoutError after `timeout` seconds; -1 waits without a limit.
    """
    with FileLock(path, timeout=timeout):
        try:
            yield
        finally:
            # Unlinking before the release is safe: a waiter that locks the unlinked inode opens the path again.
            with suppress(OSError):
                path.unlink()


def remove_abandoned_files(directory: Path, pattern: str = _UUID_PATTERN) -> None:
    """Remove the temporary directories of killed writers. A live writer holds the lock beside its directory."""
    for entry in {path.with_suffix("") for path in directory.glob(f"{TEMPORARY_PREFIX}{pattern}*")}:
        with suppress(OSError), hold_lock(entry.with_suffix(".lock"), timeout=0):
            shutil.rmtree(entry)


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same file name, and rename it to `path` if the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned_files(path.parent)
    temporary_directory = path.with_name(TEMPORARY_PREFIX + uuid.uuid4().hex)
    with hold_lock(temporary_directory.with_suffix(".lock")):
        try:
            temporary_directory.mkdir()
            temporary_path = temporary_directory / path.name
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with atomic_file(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
