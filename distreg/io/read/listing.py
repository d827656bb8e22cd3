"""From the user's paths, patterns and folders to files and their site names."""

import glob
import os
import socket
import stat
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import PurePath

from distreg.data.labels import natural_order
from distreg.errors import InputError
from distreg.io.codecs import uncompressed
from distreg.io.read.formats import blaming
from distreg.io.read.partitions import (
    Keys,
    files_in,
    is_lock_file,
    keys_of,
    reject_transactional_tables,
    select_parts,
)

RANK = "{rank}"


@dataclass(frozen=True)
class File:
    path: str
    size: int
    modified: int
    folder: str = ""  # that holds the table which this file is a part of
    keys: Keys = ()
    ranks: Sequence[int] = ()  # those that may read it
    site: str = ""  # the name of its site, unless a column gives the sites


def expand(patterns: Sequence[str]) -> list[File]:
    """Return the files that paths lead to on this host, in the order given."""
    paths: list[str] = []
    for pattern in patterns:
        if not (found := matches(pattern)):
            raise InputError(f"No file matches {pattern} on host {socket.gethostname()}.")
        paths += filterfalse(is_lock_file, found)  # the shell may have expanded *.xlsx
    if patterns and not paths:
        raise InputError(f"{patterns[0]} matches only Excel's lock file. Give the workbook itself.")
    reject_transactional_tables(paths)
    files = [
        file
        for path in paths
        for file in (_in_folder(path) if os.path.isdir(path) else [describe(path)])
    ]
    if twice := repeated(os.path.realpath(file.path) for file in files):
        raise InputError(f"{twice} is given twice, so its rows would count twice.")
    return files


def matches(pattern: str) -> Sequence[str]:
    if os.path.lexists(pattern):  # a real name may hold brackets
        return [pattern]
    return natural_order(glob.glob(os.path.expanduser(pattern), recursive=True))


def describe(path: str) -> File:
    with blaming(path):
        status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is not a plain file. Save what it gives as one.")
    return File(path, status.st_size, status.st_mtime_ns)


def with_sites(files: Sequence[File], hosts: Sequence[str]) -> list[File]:
    """Name the files' sites by the shortest form that tells them all apart."""
    places = [(hosts[file.ranks[0]], file.folder or file.path) for file in files]
    tables = list(dict.fromkeys(places))
    whole = [PurePath(os.path.abspath(path)) for _, path in tables]
    common = os.path.commonpath([path.parent for path in whole])
    below = [path.relative_to(common) for path in whole]
    bare = list(map(uncompressed, below))
    forms = [
        [path.stem for path in bare],
        [str(path.with_suffix("")) for path in bare],
        list(map(str, below)),
    ]
    forms += [[f"{at[0]}:{name}" for at, name in zip(tables, form, strict=True)] for form in forms]
    names = dict(zip(tables, next(form for form in forms if not repeated(form)), strict=True))
    return [replace(file, site=names[at]) for file, at in zip(files, places, strict=True)]


def repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


def _in_folder(folder: str) -> list[File]:
    with blaming(folder):
        paths = files_in(folder)
        reject_transactional_tables(paths)
        files = [replace(describe(path), keys=keys_of(path, folder)) for path in paths]
    parts = select_parts(paths)
    return [
        replace(file, folder=folder if file.keys else os.path.dirname(file.path))
        if file.keys or file.path in parts
        else file
        for file in files
    ]
