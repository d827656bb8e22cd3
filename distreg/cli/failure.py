"""Ending a job: one message, a telling status, and no rank left waiting."""

import os
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout, suppress
from typing import Any

import click

from distreg.errors import InputError, LaunchError, RankError
from distreg.network import Network, abort
from distreg.network.tree import Tree
from distreg.network.world import world

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
PATIENCE = 3.0  # seconds that a failed rank waits for the others
STAGGER = 2.0


def guarded(command: Callable[[], int | None]) -> int:
    """Run a command on this rank, with only the root printing, and return its status."""
    comm = None
    with suppress(LaunchError):  # raised again by the commands that it matters to
        comm = world()
    # Failures are settled apart from the job's own traffic, wherever the other ranks have got to.
    ending = Network(comm.Dup()) if comm and comm.Get_size() > 1 else Network(alone=True)
    with ExitStack() as stack:
        if ending.size > 1:
            Tree.give_up = _give_up
            # Of several ranks that lose patience, the first ends the rest before they speak.
            Tree.patience = PATIENCE + STAGGER * ending.rank / ending.size
        if not ending.is_root:
            stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
        try:
            return command() or 0
        except (Exception, KeyboardInterrupt) as error:
            with suppress(Exception, KeyboardInterrupt), ending:
                raise
            if ending.is_root:
                _report(error)
            return _status(error)


def _give_up(error: BaseException) -> Any:
    _report(error)
    abort(_status(error))


def _status(error: BaseException) -> int:
    if isinstance(error, click.ClickException):
        return error.exit_code
    if isinstance(error, click.Abort | KeyboardInterrupt):
        return INTERRUPTED
    return BAD_INPUT if isinstance(error, InputError) else FAILED


def _report(error: BaseException) -> None:
    if os.environ.get("DISTREG_TRACEBACK"):
        traceback.print_exception(error)
    elif isinstance(error, click.ClickException):
        error.show()
    else:
        print(f"Error: {_message(error)}", file=sys.stderr, flush=True)


def _message(error: BaseException) -> str:
    if isinstance(error, click.Abort | KeyboardInterrupt):
        return "interrupted."
    if isinstance(error, InputError | LaunchError | RankError | OSError):
        return str(error)
    return f"{type(error).__name__}: {error} (set DISTREG_TRACEBACK=1 to see where)"
