"""Every speed target, with its measured ratio. Run it on a machine that is otherwise idle."""

import argparse
from pathlib import Path

from benchmarks import ranks, startup
from benchmarks.huber import model_speed
from benchmarks.huber import speed as huber
from benchmarks.monotone import speed as monotone
from benchmarks.timing import print_comparisons


def comparisons(data):
    yield from huber.comparisons()
    yield from model_speed.comparisons()
    yield from monotone.comparisons()
    yield from ranks.comparisons()
    yield from startup.comparisons(data)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parents[2] / "shared" / "data"
    parser.add_argument("--data", type=Path, default=default, help="the folder with crime.csv")
    print_comparisons(comparisons(parser.parse_args().data))
