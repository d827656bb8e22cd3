"""The one exchange that opens a job: what each rank offers, and what the root makes of it."""

import os
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from distreg.data.layout import Holding, Layout
from distreg.data.rows import Files
from distreg.data.sites import Held, Sites
from distreg.errors import InputError


@dataclass(frozen=True)
class Offer:
    introduction: Any
    identity: Any
    settings: dict[str, Any]
    holding: Holding | None
    sites: Held
    weight_power: int | None  # roughly that of the largest weight, if any is above zero
    weighted: bool
    candidate_count: int  # the levels of few rows, whose labels `holding` omits
    files: Files | None
    site_column: str | None


@dataclass(frozen=True)
class Agreement:
    introductions: list[Any]
    identities: list[Any]
    settings: dict[str, Any]
    sites: Sites
    layout: Layout
    weight_power: int
    candidate_count: int  # if any, `layout` is incomplete: see `disclosure.levels`
    salt: bytes  # for hashes of labels, which so differ from job to job
    inputs: dict[str, Any]
    site_column: str | None

    @classmethod
    def reach(cls, offers: Sequence[Offer]) -> "Agreement":
        settings = offers[0].settings
        refuse_other_settings([offer.settings for offer in offers])
        holdings = [offer.holding for offer in offers]
        if not any(holdings) and any(offer.weighted for offer in offers):
            raise InputError("Every weight is zero, so there are no rows to fit.")
        candidate_count = sum(offer.candidate_count for offer in offers)
        # An empty column is the likeliest reason that no row is complete, so it is named first.
        Layout.refuse_empty(holdings)
        sites = Sites.merge([offer.sites for offer in offers])
        layout = Layout.merge(holdings, {} if candidate_count else settings.get("reference", {}))
        powers = [offer.weight_power for offer in offers if offer.weight_power is not None]
        return cls(
            [offer.introduction for offer in offers],
            [offer.identity for offer in offers],
            settings,
            sites,
            layout,
            max(powers, default=0),
            candidate_count,
            os.urandom(16),
            _inputs([offer.files for offer in offers if offer.files]),
            next((offer.site_column for offer in offers if offer.site_column), None),
        )


def refuse_other_settings(ranks: Sequence[Mapping[str, Any]]) -> None:
    first, pickled = ranks[0], pickle.dumps(ranks[0])
    for rank, other in enumerate(ranks[1:], start=1):
        if pickle.dumps(other) == pickled:  # far quicker than going name by name
            continue
        for name in {**first, **other}:
            ours, theirs = first.get(name), other.get(name)
            if _unordered(ours) != _unordered(theirs):
                raise InputError(
                    f"Every rank must use the same settings, but {name} is {ours!r} on rank 0 "
                    f"and {theirs!r} on rank {rank}."
                )


def _unordered(value: Any) -> Any:
    """Return a setting in a form in which the order of a list of terms does not count."""
    if isinstance(value, dict):
        return _unordered([f"{key}: {item!r}" for key, item in value.items()])
    return sorted(map(_unordered, value), key=repr) if isinstance(value, list | tuple) else value


def _inputs(ranks: Sequence[Files]) -> dict[str, Any]:
    """Return the record of the files, in which the ranks' checksums of their pieces are joined."""
    if not ranks:
        return {}
    files: dict[int, dict[str, Any]] = {}
    for index, record in (each for rank in ranks for each in rank.records.items()):
        if earlier := files.get(index):
            record = record | {"checksum": _joined(earlier["checksum"], record["checksum"])}
        files[index] = record
    listed = [files[key] for key in sorted(files)]
    return {"paths": list(ranks[0].paths), "files": listed}


def _joined(one: str | None, other: str | None) -> str | None:
    return one and other and f"{int(one, 16) ^ int(other, 16):08x}"
