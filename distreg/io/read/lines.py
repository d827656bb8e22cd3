"""The bytes of a text file: its first lines, chunks of whole rows, and where to cut it."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from distreg.errors import InputError
from distreg.io.codecs import is_compressed, open_bytes
from distreg.io.read.table import BATCH_BYTES, Cut, Span

HEAD_LINES, LEAST_HEAD_LINES = 50, 9
LONG_HEAD = 1 << 17  # characters; of very wide rows, a few are sample enough
MAX_FIELD_LENGTH = 1 << 24  # characters


class Lines:
    """A file in any encoding, or `contents` in its place. Chunks are always UTF-8."""

    def __init__(self, path: str, encoding: str, contents: bytes | None) -> None:
        self.path, self._encoding, self._contents = path, encoding, contents
        self.size = os.path.getsize(path) if contents is None else len(contents)
        self.head: list[str] = []
        self.is_short = False  # whether `head` is the whole file
        with self._decoding(), io.TextIOWrapper(self._open(), encoding, newline="") as file:
            while len(self.head) < (HEAD_LINES if self._is_narrow else LEAST_HEAD_LINES):
                if not (line := file.readline()):
                    self.is_short = True
                    break
                self.head.append(line)
        self._has_newlines = bool(self.head) and self.head[0].endswith("\n")
        is_like_ascii = '\n"'.encode(encoding).endswith(b'\n"')
        is_plain = contents is None and not is_compressed(path)
        self._can_cut = is_plain and is_like_ascii and self._has_newlines

    def length(self, lines: list[str]) -> int:
        """Return the bytes that lines take in the file."""
        return len("".join(lines).encode(self._encoding))

    def cut(self, index: int, count: int) -> Cut | None:
        if not self._can_cut:
            return None
        with open(self.path, "rb") as file:
            start, stop = (self._line_start(file, part, count) for part in (index, index + 1))
            lines = quotes = 0
            file.seek(start)
            while file.tell() < stop:
                chunk = file.read(min(BATCH_BYTES, stop - file.tell() - 1)) + file.readline()
                lines, quotes = lines + count_lines(chunk), quotes + _count_quotes(chunk)
        return Cut(start, stop, lines, quotes)

    def chunks(self, span: Span, skipped: int, size: int) -> Iterator[bytes]:
        """Give about `size` bytes at a time, up to a line end that is outside quotes.

        `skipped` lines are left out, if the span is the file's first.
        """
        skipped *= span.start == 0
        with self._decoding(), self._open(span) as file:
            if self._encoding == "utf-8" and self._has_newlines:
                file.read(self.length(self.head[:skipped]))
                yield from _whole_rows(file.read, file.readline, size)
                return
            text = io.TextIOWrapper(file, self._encoding)
            for _ in range(skipped):
                text.readline()
            yield from _whole_rows(
                lambda size: text.read(size).encode(), lambda: text.readline().encode(), size
            )

    def decoded(self, chunk: bytes) -> str:
        with self._decoding():
            return chunk.decode()

    @property
    def _is_narrow(self) -> bool:
        return sum(map(len, self.head[:LEAST_HEAD_LINES])) < LONG_HEAD

    def _open(self, span: Span | None = None) -> Any:
        if self._contents is not None:
            return io.BytesIO(self._contents)
        if span is None or span == Span():
            return open_bytes(self.path)
        return io.BufferedReader(_Window(self.path, span))

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise InputError.quoting(
                f"{self.path} is not {self._encoding} text (it holds ",
                _around(error),
                "). Give its encoding with --encoding, such as cp1252 or utf-16, or save it as CSV "
                "in UTF-8.",
            ) from None

    def _line_start(self, file: BinaryIO, index: int, count: int) -> int:
        """Return where a part begins: at a line, and below the header."""
        if index == 0:
            return 0
        file.seek(max(self.size * index // count, self.length(self.head)))
        file.readline()
        return min(file.tell(), self.size)


class _Window(io.FileIO):
    """The bytes of one span of a file."""

    def __init__(self, path: str, span: Span) -> None:
        super().__init__(path)
        self.seek(span.start)
        self._stop = os.path.getsize(path) if span.stop is None else span.stop

    def readinto(self, buffer: Any) -> int:
        return super().readinto(memoryview(buffer)[: self._stop - self.tell()])


def count_lines(chunk: bytes) -> int:
    lone_returns = chunk.count(b"\r") - chunk.count(b"\r\n") if b"\r" in chunk else 0
    return chunk.count(b"\n") + lone_returns + (not chunk.endswith((b"\n", b"\r")))


def _count_quotes(chunk: bytes) -> int:
    return chunk.count(b'"') if b'"' in chunk else 0  # the search is far quicker than the count


def _whole_rows(
    read: Callable[[int], bytes], readline: Callable[[], bytes], size: int
) -> Iterator[bytes]:
    while chunk := read(size) + readline():
        pieces, quotes = [chunk], _count_quotes(chunk)
        # A cell is not this long, so the odd quote is a stray one, as in 12" pipe.
        remaining = MAX_FIELD_LENGTH
        while quotes % 2 and remaining > 0 and (line := readline()):
            pieces.append(line)
            quotes, remaining = quotes + line.count(b'"'), remaining - len(line)
        yield b"".join(pieces)


def _around(error: UnicodeError) -> str:
    if not isinstance(error, UnicodeDecodeError):
        return str(error)
    return repr(error.object[max(0, error.start - 20) : error.end + 10])
