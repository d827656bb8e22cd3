"""Writing files whole or not at all."""

import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from distreg.errors import InputError

Writer = Callable[[Path], object]


def check_writable(folder: Path) -> None:
    """Refuse a folder that cannot be made or written to, and leave nothing behind."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryFile(dir=nearest):
            pass
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror} ({nearest}).") from None


def check_free(paths: Iterable[Path], overwrite: bool) -> None:
    """Refuse files that cannot be written, or that are there already and are to be kept."""
    paths = list(paths)
    for folder in {path.parent for path in paths}:
        check_writable(folder)
    for path in paths:
        if path.exists() and not path.is_file():
            raise InputError(f"Cannot write to {path}: it exists and is not a plain file.")
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists. To replace it, use --overwrite.")


def write_file(path: Path, writer: Writer, overwrite: bool) -> None:
    write_files(path.parent, {path.name: writer}, lambda _: check_free([path], overwrite))


def write_files(
    folder: Path, writers: Mapping[str, Writer], approve: Callable[[Path], None]
) -> None:
    """Write files out of sight, then move them into `folder` in the order given.

    `approve` is called with the folder of finished files just before they move, and may raise.
    """
    is_new = not folder.exists()
    with _signals_deferred() as stop_if_signalled:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as hidden:
                for name, write in writers.items():
                    write(Path(hidden, name))
                    _flush(Path(hidden, name))
                    stop_if_signalled()
                approve(Path(hidden))
                for name in writers:
                    os.replace(Path(hidden, name), folder / name)
        except BaseException as error:
            if is_new:
                with suppress(OSError):
                    folder.rmdir()
            if isinstance(error, OSError):
                raise OSError(f"Cannot write to {folder}: {error.strerror or error}.") from error
            raise


@contextmanager
def taking_turns(folder: Path) -> Iterator[None]:
    """Keep other writers of a folder waiting, on file systems that have locks."""
    with ExitStack() as stack:
        with suppress(OSError, ImportError):
            import fcntl  # not on every system

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _flush(path: Path) -> None:
    # A network file system may report a full disk only now.
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def _signals_deferred() -> Iterator[Callable[[], None]]:
    """Hold SIGTERM and SIGINT back until the files are all in place or all removed."""
    received: list[int] = []

    def stop_if_signalled() -> None:
        if received:
            raise InterruptedError("interrupted by a signal")

    on_main_thread = threading.current_thread() is threading.main_thread()
    held = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGTERM, signal.SIGINT)
        if on_main_thread and signal.getsignal(number) not in (None, signal.SIG_IGN)
    }
    try:
        yield stop_if_signalled
    finally:
        for number, handler in held.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
