"""The errors and warnings that distreg raises."""

import inspect
import warnings


class InputError(ValueError):
    """Data or settings that cannot be used. Raised on every rank.

    `public` is the message that other ranks get, which quotes no cell.
    """

    def __init__(self, message: str, public: str | None = None) -> None:
        super().__init__(message)
        self.public = public or message

    @classmethod
    def quoting(cls, before: str, value: str, after: str) -> "InputError":
        """Return an error that shows a cell's value only on the rank that holds it."""
        return cls(before + value + after, public=f"{before}a value{after}")


class LaunchError(RuntimeError):
    """The processes were started in a way that would give a wrong answer."""


class RankError(RuntimeError):
    """Another rank failed, for a reason other than its input."""


class DistregWarning(UserWarning):
    """The result stands, but the reader should know something about it."""


class ConvergenceWarning(DistregWarning):
    """An iteration limit was reached."""


def warn(note: str, kind: type[Warning] = DistregWarning) -> None:
    """Issue a warning at the user's own line, however deep in this package it arises."""
    frame, depth = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "distreg":
        frame, depth = frame.f_back, depth + 1
    warnings.warn(note, kind, stacklevel=depth)
