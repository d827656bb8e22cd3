"""Reading the table of exchanges in docs/privacy.md."""

import re

from tests.support import ROOT

ROW = re.compile(r"^\| (`.*?`) \| (masked|clear|from the root) \|", re.MULTILINE)


def documented():
    """Return each exchange's name, with how it is sent."""
    page = (ROOT / "docs" / "privacy.md").read_text(encoding="utf-8")
    return {(name, how) for names, how in ROW.findall(page) for name in names.split("`")[1::2]}
