"""Plots of results, and reports as single HTML files. Both need the `plot` extra."""

import os
from pathlib import Path

from distreg.io.write.whole import check_free, write_file
from distreg.result import Result

__all__ = ["write_report"]


def write_report(
    result: Result,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write a result as a self-contained page, whole or not at all. Call it on one rank."""
    from distreg.report.page import render

    check_free([Path(path)], overwrite)
    page = render(result, title)
    write_file(Path(path), lambda file: file.write_text(page, "utf-8", "replace"), overwrite)
