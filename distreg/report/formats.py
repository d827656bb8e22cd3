"""Numbers and names as a reader wants them."""

import math
from collections.abc import Sequence

ABSENT = "\N{EN DASH}"
MINUS = "\N{MINUS SIGN}"
LEAST_P = 1e-16


def number(value: float | None, digits: int = 4) -> str:
    """Round to significant digits, keeping whole numbers up to a billion whole."""
    if value is None or math.isnan(value):
        return ABSENT
    whole = 10**digits - 0.5 <= abs(value) < 1e9
    text = f"{value:,.0f}" if whole else f"{value + 0.0:,.{digits}g}"
    return text.replace("inf", "\N{INFINITY}").replace("-", MINUS)


def rounded(value: float, error: float) -> str:
    """Round to the second digit of `error`, so that an estimate and its bounds line up."""
    if not (value and math.isfinite(value) and 0 < error < math.inf):
        return number(value)
    decimals = 1 - math.floor(math.log10(error))
    if not -6 <= decimals <= 7:
        digits = math.floor(math.log10(abs(value))) + 1 + decimals
        return number(value, min(max(digits, 2), 15))
    return f"{value:,.{max(decimals, 0)}f}".replace("-", MINUS)


def distinct(values: Sequence[float]) -> list[str]:
    """Write values with the fewest digits, from six, at which they all differ."""
    for digits in range(6, 18):
        texts = [number(value, digits) for value in values]
        if len(set(texts)) == len(texts):
            break
    return texts


def p_value(value: float | None) -> str:
    if value is not None and value < LEAST_P:
        return f"< {number(LEAST_P)}"
    return number(value, 2 if value is not None and value < 1e-3 else 3)


def percent(share: float | None) -> str:
    return ABSENT if share is None or math.isnan(share) else f"{number(100 * share, 3)}%"


def size(count: float) -> str:
    """Write a number of bytes in decimal units."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def weighted_sum(weights: dict[str, float]) -> str:
    """Write `{"a": 1, "b": -2}` as a sum, leaving out weights of one."""
    parts = []
    for term, weight in weights.items():
        factor = "" if abs(weight) == 1 else f"{number(abs(weight))} \N{MULTIPLICATION SIGN} "
        parts.append(f"{MINUS if weight < 0 else '+'} {factor}{term}")
    return " ".join(parts).removeprefix("+ ")


def short(name: str, most: int = 32) -> str:
    """Fit a name on one line of a plot. The end stays, since it often holds a factor's level."""
    text = "".join(letter if letter.isprintable() else " " for letter in name)
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\N{HORIZONTAL ELLIPSIS}{text[1 - most // 2 :]}"
