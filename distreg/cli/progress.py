"""Progress on standard error: one changing line on a terminal, plain lines in a batch job."""

import logging
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

CLEAR_LINE = "\r\x1b[K"


class Progress(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.start, self.on_terminal = time.monotonic(), sys.stderr.isatty()

    def emit(self, record: logging.LogRecord) -> None:
        line = f"[{time.monotonic() - self.start:7.1f} s] {record.getMessage()}"
        if self.on_terminal:
            # A line that wrapped could not be taken back.
            self._write(CLEAR_LINE + line[: shutil.get_terminal_size().columns - 1])
        else:
            self._write(line + "\n")

    def clear(self) -> None:
        if self.on_terminal:
            self._write(CLEAR_LINE)

    def _write(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)


@contextmanager
def progress(shown: bool) -> Iterator[None]:
    if not shown:
        yield
        return
    log, handler = logging.getLogger("distreg"), Progress()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.setLevel(level)
        log.removeHandler(handler)
        handler.clear()
