"""Input past a limit is refused before it can exhaust an address space of 4 GB."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import launch_environment

pytestmark = pytest.mark.slow

MILLION = range(1_000_000)
# One process runs every command, since its start takes longer than they do.
RUN_COMMANDS = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (4_096_000_000, 4_096_000_000))
from distreg.cli import main
for arguments in sys.argv[1:]:
    try:
        main(["fit", "--response", "y", "--quiet", *arguments.split()])
    except SystemExit as error:
        print(error.code)
"""
EXPECTED_MESSAGES = {
    "wide.csv": "1,000,001 columns, and the limit for text is 200,000. Save the matrix",
    "long.csv --categorical id": "10,000 distinct labels",
    "long.csv --site-column id": "the limit for sites",
}


def test_a_million_columns_levels_or_sites():
    row = "1," * len(MILLION) + "2\n"
    Path("wide.csv").write_text("".join(f"x{n}," for n in MILLION) + "y\n" + 3 * row)
    Path("long.csv").write_text("id,x,y\n" + "".join(f"{n},1,2\n" for n in MILLION))
    command = [sys.executable, "-c", RUN_COMMANDS, *EXPECTED_MESSAGES]
    process = subprocess.run(
        command, capture_output=True, text=True, env=launch_environment(), timeout=100
    )
    assert process.stdout.split() == ["2"] * 3, process.stderr
    for line, expected in zip(process.stderr.splitlines(), EXPECTED_MESSAGES.values(), strict=True):
        assert expected in line
