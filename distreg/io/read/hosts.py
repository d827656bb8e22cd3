"""Which files a job has, and which ranks see them."""

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from distreg.data.agreement import refuse_other_settings
from distreg.data.source import Source
from distreg.errors import InputError
from distreg.io.read.formats import blaming
from distreg.io.read.listing import RANK, File, expand, matches, repeated, with_sites
from distreg.network import Network

SAMPLE_BYTES = 1 << 16


@dataclass(frozen=True)
class View:
    """What a rank was asked to read, and the files that it has found by itself."""

    introduction: Any
    request: Mapping[str, Any]
    files: Sequence[File]


def list_files(
    net: Network, source: Source, request: Mapping[str, Any]
) -> tuple[list[File], list[str]]:
    """Return all files of the job in the order given, and each rank's host. Collective.

    `request` says what else must be the same on all ranks.
    """
    by_rank = any(RANK in pattern for pattern in source.data)
    own = []
    if by_rank or source.node_local:
        own = _files_of_rank(net, source.data) if by_rank else expand(source.data)
    options = {"the list of files": source.data} | vars(replace(source, data=None, memory=None))
    view = View(net.introduction(), options | dict(request), own)
    introductions, files = net.reveal("files", view, partial(_all_files, source, by_rank))
    net.meet(introductions, masked=False)
    hosts = [each.seat.host for each in introductions]
    if len(set(hosts)) > 1 and not by_rank:
        check = _refuse_copies if source.node_local else partial(_refuse_others, source.data)
        check(net, files, hosts)
    return files, hosts


def _all_files(source: Source, by_rank: bool, views: list[View]) -> tuple[list[Any], list[File]]:
    refuse_other_settings([view.request for view in views])
    hosts = [view.introduction.seat.host for view in views]
    ranks = range(len(views))
    if by_rank:
        files = [replace(file, ranks=(rank,)) for rank in ranks for file in views[rank].files]
        if twice := repeated(file.path for file in files):
            raise InputError(f"{twice} matches the pattern of more than one rank.")
    elif source.node_local:
        teams = [tuple(rank for rank in ranks if hosts[rank] == at) for at in dict.fromkeys(hosts)]
        files = [replace(file, ranks=team) for team in teams for file in views[team[0]].files]
    else:  # the root alone lists them, to spare the file system
        files = [replace(file, ranks=ranks) for file in expand(source.data)]
    return [view.introduction for view in views], with_sites(files, hosts)


def _files_of_rank(net: Network, patterns: Sequence[str]) -> list[File]:
    for pattern in patterns:
        if RANK not in pattern:
            raise InputError(f"{pattern} has no {RANK}. Use it in every path or in none.")
        if beyond := matches(pattern.replace(RANK, str(net.size))):
            raise InputError(
                f"{beyond[0]} would be left out: {pattern} gives each rank its own file, and the "
                f"last rank is {net.size - 1}. Launch more ranks, or use * in place of {RANK}."
            )
    return expand([pattern.replace(RANK, str(net.rank)) for pattern in patterns])


def _refuse_others(
    patterns: Sequence[str], net: Network, files: list[File], hosts: list[str]
) -> None:
    """Refuse paths that lead to other files on this host than on the root's."""

    def refusal(path: str, rank: int) -> InputError:
        return InputError(
            f"{path} is not the same on hosts {hosts[0]} and {hosts[rank]}. If each host has its "
            "own rows under these paths, use --node-local."
        )

    def compare(ranks: list[dict[File, int]]) -> None:
        own = {file: _sample(file) for file in set().union(*ranks)}
        for rank, samples in enumerate(ranks):
            if unlike := [file.path for file, sample in samples.items() if sample != own[file]]:
                raise refusal(unlike[0], rank)

    doubtful = {}
    if net.rank and net.rank == hosts.index(hosts[net.rank]):
        here = {file.path: file for file in expand(list(filter(matches, patterns)))}
        sizes = {(file.path, file.size) for file in files}
        if odd := sizes ^ {(file.path, file.size) for file in here.values()}:
            raise refusal(min(odd)[0], net.rank)
        # Another time, as of a copy, will do if the contents are the same.
        doubtful = {f: _sample(f) for f in files if here[f.path].modified != f.modified}
    net.reveal("copies", doubtful, compare)


def _refuse_copies(net: Network, files: list[File], hosts: list[str]) -> None:
    def compare(ranks: list[list[tuple[str, int, int]]]) -> None:
        seen: dict[tuple[str, int, int], str] = {}
        for host, samples in zip(hosts, ranks, strict=True):
            for sample in samples:
                if (first := seen.setdefault(sample, host)) != host:
                    raise InputError(
                        f"{sample[0]} is the same on hosts {first} and {host}, so --node-local "
                        "would count its rows twice. Leave that option out for files that the "
                        "hosts share."
                    )

    alike = Counter((file.path, file.size) for file in files)
    doubtful = [f for f in files if f.ranks[0] == net.rank and alike[f.path, f.size] > 1]
    net.reveal("copies", [(file.path, file.size, _sample(file)) for file in doubtful], compare)


def _sample(file: File) -> int:
    """Return a checksum of a file's start, middle and end."""
    checksum = 0
    with blaming(file.path), open(file.path, "rb") as opened:
        for start in (0, file.size // 2, max(0, file.size - SAMPLE_BYTES)):
            opened.seek(start)
            checksum = zlib.crc32(opened.read(SAMPLE_BYTES), checksum)
    return checksum
