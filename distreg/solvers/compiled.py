"""The one way in which loops are compiled.

numba numbers a function's cache files as they come, and writes its index before the code. A failed
or racing write can so leave the index pointing at code for other arrays, and a fit silently wrong.
Here each signature is compiled from a copy of the function, named after everything that its code
depends on. A file of that name holds the right code or none, so no lock is needed either.

The name covers one source file, so a kernel calls only kernels of its own module.
"""

import gc
import hashlib
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba.core import event
from numba.extending import overload

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
OPTIONS: Any = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,
}
SCALARS = frozenset(
    [type(None), bool, int, float, *(np.dtype(code).type for code in "?bhilqBHILQfd")]
)

log = logging.getLogger("distreg")


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function of positional arguments on first use, with a cache on disk if possible."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    source = _digest_of(function.__code__.co_filename)
    versions: dict[object, Callable[..., Any]] = {}

    @wraps(function)
    def call(*arguments: Any) -> Any:
        kinds = tuple(map(_kind, arguments))
        if (version := versions.get(kinds)) is None:
            signature = tuple(map(numba.typeof, arguments))
            version = versions[kinds] = _compiled(function, source, signature)
        return version(*arguments)

    # Called from another kernel, it becomes part of that one's code.
    overload(call, jit_options=OPTIONS, strict=False)(lambda *arguments: function)
    return call


def inlined(function: Callable[..., Any]) -> Any:
    """Mark a part of a kernel that calls further parts.

    LLVM optimises a called kernel anew for each level of calls above it, so deep nests are slow
    to compile. Inlining costs time too, and does not pay for the innermost parts.
    """
    return numba.njit(inline="always", **OPTIONS)(function)


def cache_folder() -> str | None:
    """Return the folder that keeps the solvers' compiled code, if any is writable."""
    try:
        return numba.njit(cache=True)(cache_folder).stats.cache_path
    except RuntimeError:
        return None


def _kind(value: Any) -> object:
    """Tell apart all values that `numba.typeof` does, in a small part of its time."""
    if (kind := type(value)) is np.ndarray:
        return value.dtype, value.ndim, value.flags.num
    return kind if kind in SCALARS else numba.typeof(value)


@cache
def _compiled(function: Any, source: str, signature: tuple[Any, ...]) -> Callable[..., Any]:
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    identity = repr((source, _surroundings(), signature)).encode()
    copy.__qualname__ = f"{function.__name__}_{hashlib.sha256(identity).hexdigest()[:20]}"
    try:
        compiled = numba.njit(cache=True, nogil=True, **OPTIONS)(copy)
    except RuntimeError:  # no folder is writable
        compiled = numba.njit(nogil=True, **OPTIONS)(copy)
    with event.install_listener("numba:compile", _Announcer()), _no_collection():
        try:
            compiled.compile(signature)
        except Exception:
            # After a failed write the code is there. An unreadable file is cleared for next time.
            if not compiled.signatures:
                with suppress(OSError):
                    compiled.recompile()
                compiled = numba.njit(signature, nogil=True, **OPTIONS)(copy)
    compiled.disable_compile()
    return compiled


@contextmanager
def _no_collection() -> Iterator[None]:
    """numba makes so many objects that looking for garbage takes a tenth of its time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@cache
def _surroundings() -> tuple[Any, ...]:
    settings = [getattr(numba.config, name) for name in ("CPU_NAME", "CPU_FEATURES", "ENABLE_AVX")]
    with suppress(RuntimeError):  # some systems do not tell
        settings.append(binding.get_host_cpu_features().flatten())
    return _digest_of(__file__), numba.__version__, binding.get_host_cpu_name(), settings


@cache
def _digest_of(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


class _Announcer(event.Listener):
    def on_start(self, event: event.Event) -> None:
        _announce()

    def on_end(self, event: event.Event) -> None:
        pass


@cache
def _announce() -> None:
    at_a_prompt = hasattr(sys, "ps1")  # where no log is set up, and only a warning shows
    level = logging.WARNING if at_a_prompt else logging.INFO
    log.log(level, "compiling for this machine, which takes a few seconds and is done only once")
