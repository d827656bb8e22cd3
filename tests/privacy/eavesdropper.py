"""Runs jobs on real ranks, each of which keeps all that it sees and looks for others' rows in it.

mpiexec -n 2 python -m mpi4py eavesdropper.py FOLDER
"""

import json
import pickle
import re
import sys
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import planted
from mpi4py import MPI

import distreg
from distreg.network import link, record, sums
from distreg.network.digits import Digits, Window
from distreg.report import write_report

WORLD = MPI.COMM_WORLD
EXACT = 1e-12


def numbers_in(value, seen=None):
    """Yield every array of numbers that can be dug out of a message."""
    seen = {} if seen is None else seen
    if id(value) in seen or isinstance(value, type) or value is None:
        return
    seen[id(value)] = value
    if isinstance(value, link.Parcel):
        yield from numbers_in(pickle.loads(pickle.dumps(value)).open(), seen)
    elif isinstance(value, sums.Part):
        yield from map(unmasked, value.blocks.values(), block_lengths(value))
    elif isinstance(value, float | np.floating):
        yield np.array([value])
    elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
        yield value.ravel().copy()
    elif isinstance(value, str):
        yield np.array(re.findall(r"\d+\.\d+", value), float)
    else:
        for part in parts_of(value):
            yield from numbers_in(part, seen)


def parts_of(value):
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, list | tuple | set):
        return value
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    return [getattr(value, "__self__", None), *getattr(value, "__dict__", {}).values()]


def block_lengths(part):
    length = sum(int(np.prod(shape)) for shape in part.shapes)
    return [min(sums.BLOCK, length - number * sums.BLOCK) for number in part.blocks]


def unmasked(block, length):
    """Read one rank's part as if it had no mask."""
    if block.dtype.kind == "f":
        return block.copy()
    values = np.empty(length)
    Digits(WORLD.size, None).decode(block, Window.usual(length), values)
    return values


class Tap:
    """All that this rank sends, receives and works out, by exchange."""

    def __init__(self):
        self.exchanges, self.current, self.bytes = [], {}, bytearray()
        self.wrap(link.Link, "send", lambda arguments, _: self.hear("sent", arguments[1]))
        self.wrap(link.Link, "receive", lambda _, message: self.hear("received", message))
        for kind in (sums.PlainSums, sums.MaskedSums):
            self.wrap(kind, "start", self.keep_own)
            self.wrap(kind, "finish", self.keep_totals)

    def wrap(self, kind, name, after):
        method = getattr(kind, name)

        def tapped(*arguments):
            after(arguments, outcome := method(*arguments))
            return outcome

        setattr(kind, name, tapped)

    def hear(self, view, message):
        self.bytes += pickle.dumps(message)
        self.keep(view, *numbers_in(message))

    def keep_own(self, arguments, _):
        self.own = np.concatenate([[], *map(np.ravel, arguments[2])]).astype(float)

    def keep_totals(self, _, arrays):
        totals = np.concatenate([[], *map(np.ravel, arrays)])
        self.keep("totals", totals)
        self.keep("totals less own", totals - self.own)
        self.close()

    def keep(self, view, *arrays):
        self.current.setdefault(view, []).extend(arrays)

    def close(self, exchange=None):
        if self.current:
            self.exchanges.append(self.current)
        self.current = {}


def plausible(arrays):
    """Keep the numbers that are of the size of the table's."""
    values = np.concatenate([[], *arrays])
    return np.unique(values[np.abs(values) < 1e6])


def matches(shown, secrets, tolerance=EXACT):
    secrets = np.abs(secrets[np.abs(secrets) > 1e-6])
    slack = tolerance * np.maximum(secrets, 1)
    return int(np.sum(shown[np.searchsorted(shown, secrets - slack)] <= secrets + slack))


def recovered(arrays, told, secrets):
    """Count the secrets in some arrays, as they are or about a centre that the rank was told."""
    shown, centres = np.abs(plausible(arrays)), plausible([[0], *told])
    if not np.any(shown % 1):  # counts
        return 0
    shown = np.append(np.sort(shown), np.inf)
    found = matches(shown, secrets["exact"]) + matches(shown, secrets["residuals"], 1e-8)
    single = plausible([[0], *(array for array in told if len(array) == 1)])
    for totals, counts in secrets["sums"]:
        nearest = np.searchsorted(centres, totals / counts) + np.arange(-2, 2)[:, None]
        for tries in (centres.take(nearest, mode="clip"), single[:, None]):
            found += matches(shown, totals - counts * tries)
    return found


def secrets_of(layout, observer, result):
    others, secrets = planted.secrets(layout, WORLD.size, observer)
    lone, gaps = others[others.site == planted.SITES], np.empty(0)
    if isinstance(result, distreg.HuberFit) and len(lone):
        # A lone row's residual is its response to whoever knows its predictors.
        slopes = dict(zip(result.terms, result.estimate, strict=True))
        columns = lone.assign(**{"arm[b]": lone.arm == "b", "intercept": 1})
        fitted = sum(slopes[term] * columns[term] for term in slopes if term in columns)
        gaps = (lone.y - fitted).to_numpy(float)
    residuals = np.concatenate([gaps, gaps / planted.ROWS, gaps**2 / planted.ROWS])
    return secrets | {"residuals": residuals}


def in_files(result, layout, folder, with_report):
    """Look as a reader does, who has no rows of their own."""
    result.save(folder)
    saved = list(numbers_in(distreg.load(folder)))
    found = {"result": recovered(saved, [], secrets_of(layout, None, result))}
    texts = {"result": "".join(path.read_text() for path in folder.glob("*.[cj]s*"))}
    if with_report:
        write_report(result, folder / "report.html")
        texts["report"] = re.sub(r"<[^>]*>", " ", (folder / "report.html").read_text())
    for view, text in texts.items():
        odd = re.findall(rf"\b7,?354\b|\b61\.83|{planted.ODD_LEVEL}", text)
        found[view] = found.get(view, 0) + len(odd)
    return found


def run(model, method, rows, **options):
    options |= {"sites": rows.site, "method": method}
    named = options | {"sites": "site"}
    if model in ("fit", "site effects"):
        X = rows[[*planted.NUMERIC, "arm"]]
        return distreg.fit(X, rows.y, site_effects=model != "fit", tau=np.inf, **options)
    if model == "formula":
        return distreg.fit("y ~ bs(x, df=5) + poly(z, 2) + dose * arm", data=rows, **named)
    if model == "absorbed":
        return distreg.fit("y ~ x + z + dose | arm", data=rows, **named)
    if model == "logistic":
        return distreg.fit([*planted.NUMERIC, "arm"], "event", family=model, data=rows, **named)
    if model == "by group":
        return distreg.isotonic("x", "y", by="arm", data=rows, **named)
    if model == "robust fit":
        return distreg.fit(rows[[*planted.NUMERIC, "arm"]], rows.y, **options)
    columns = {"isotonic": ["x", "y"], "grenander": ["x"]}.get(model, ["x", "event"])
    options |= {"increasing": True} if model == "hazard" else {}
    return getattr(distreg, model)(*(rows[name] for name in columns), **options)


def attack(tap, folder, model, method, layout, protection, with_report):
    options = {"federated": protection == "federated", "min_count": 1 if protection == "off" else 5}
    rows, result, found = planted.table(layout, WORLD.size), None, Counter()
    tap.exchanges, tap.bytes = [], bytearray()
    with record.listening(tap.close), record.recording() as exchanges:
        try:
            result = run(model, method, rows[rows["rank"] == WORLD.rank], **options)
        except distreg.InputError as error:
            refusal = str(error)
    tap.close()
    secrets = secrets_of(layout, WORLD.rank, result)
    for exchange in tap.exchanges if protection != "one owner" else ():
        told = [*exchange.get("sent", []), *exchange.get("received", [])]
        for view, arrays in exchange.items():
            found[view] += recovered(arrays, told, secrets)
    found["received"] += protection != "one owner" and planted.ODD_LEVEL.encode() in tap.bytes
    found = WORLD.reduce(found)
    if WORLD.rank == 0:
        found.update(in_files(result, layout, folder, with_report) if result else {})
        names = sorted({(each.name, each.masked) for each in exchanges})
        return {"found": +found, "refusal": None if result else refusal, "exchanges": names}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, tap = Path(sys.argv[1]), Tap()
    cases = json.loads((folder / "cases.json").read_text())
    outcomes = [attack(tap, folder / str(number), *case) for number, case in enumerate(cases)]
    if WORLD.rank == 0:
        (folder / "outcomes.json").write_text(json.dumps(outcomes))
