"""Importing the libraries that only an extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtraError(ModuleNotFoundError):
    """A feature's libraries are not installed."""


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turn a failed import into a message that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        library = str(error.name).partition(".")[0]
        raise MissingExtraError(
            f"This needs {library}, which comes with distreg's `{extra}` extra. In a clone of "
            f'distreg, run: pip install ".[{extra}]"',
            name=error.name,
        ) from None
