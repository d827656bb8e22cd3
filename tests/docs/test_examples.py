"""Runs the examples in the README and under docs/, as a reader would.

Every Python block runs, and every shell block that opens with `# example`. A page's blocks run in
order in one empty folder, and its Python blocks share one namespace.
"""

import re
import subprocess
from textwrap import dedent

import matplotlib
import pytest

from tests.support import ROOT, launch_environment

pytestmark = pytest.mark.slow

FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    """Yield each example's language, its code and the line before its first."""
    text = page.read_text(encoding="utf-8")
    for block in FENCE.finditer(text):
        language, code = block[2], dedent(block[3])
        if language == "python" or (language == "sh" and code.startswith("# example\n")):
            yield language, code, text.count("\n", 0, block.start(3))


def run_examples(page):
    namespace = {"__name__": "__main__"}
    for language, code, line in examples(page):
        if language == "python":
            # The padding makes a traceback point at the page's own line.
            exec(compile("\n" * line + code, page, "exec"), namespace)
        else:
            shell = ["timeout", "-k", "5", "200", "bash", "-euo", "pipefail", "-c", code]
            job = subprocess.run(shell, env=launch_environment(), capture_output=True, text=True)
            assert job.returncode == 0, f"{page.name}, line {line}:\n{job.stdout}{job.stderr}"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name
)
def test_examples_run(page):
    run_examples(page)


@pytest.mark.parametrize("block", ["python\nassert x == 2", "sh\n# example\nfalse\ntrue"])
def test_a_broken_example_is_caught(tmp_path, block):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nx = 1\n```\n\n```text\nnot code\n```\n\n```{block}\n```\n")
    with pytest.raises(AssertionError):
        run_examples(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = FENCE.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
