"""What a user sees of each family. The loss of each is in the module of its name, in losses/."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distreg.arrays import Floats


@dataclass(frozen=True)
class Family:
    title: str
    mean: Callable[[Floats], Floats] | None = None  # of the linear predictor, if it is not that
    ratio: str = ""  # the name of exp(slope)
    range: tuple[float, float] = (-np.inf, np.inf)  # of the response
    demand: str = ""

    @property
    def is_binary(self) -> bool:
        return self.range == (0, 1)


FAMILIES = {
    "linear": Family("Huber"),
    "logistic": Family(
        "logistic",
        lambda eta: np.exp(-np.logaddexp(0, -eta)),
        "odds_ratio",
        (0, 1),
        "0 or 1, a proportion between them, or two labels",
    ),
    "poisson": Family("Poisson", np.exp, "rate_ratio", (0, np.inf), "a count or rate, at least 0"),
}
