"""Writing a file so that an earlier one of the same name survives any failure."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def check_writable(path: Path) -> None:
    """Refuse a path that could not be written, before any long work."""
    if _is_stream(path):
        return
    folder = path.resolve().parent
    if path.is_dir() or not folder.is_dir():
        raise ValueError(f"{path} cannot be written. Give a file's name, in a folder that exists.")
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise ValueError(f"{path} cannot be written: it or its folder is read-only.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place once it is safely on the disk."""
    check_writable(path)
    if _is_stream(path):
        yield path
        return
    path = path.resolve()
    scratch = path.with_name(f".{path.stem[:40]}.{os.urandom(4).hex()}.part{path.suffix}")
    try:
        scratch.touch(exist_ok=False)
        if path.exists():
            shutil.copymode(path, scratch)
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"{path} was not written: {error.strerror or error}") from error
    finally:
        scratch.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """A device or a pipe cannot be replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()
