"""The HTML report, as a notebook shows it."""

import html
import os
from collections.abc import Sequence
from typing import Any

from tenter import _core


class Report:
    """A page about one kernel. It shows as the value of a notebook's cell."""

    def __init__(self, page: str) -> None:
        self.html = page

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles apart from the notebook's.
        style = "width: 100%; height: 40em; border: 0"
        return f'<iframe srcdoc="{html.escape(self.html)}" style="{style}"></iframe>'


def report(schedule: _core.Schedule, arguments: Sequence[_core.Tensor], **options: Any) -> Report:
    """The page that `write_report` writes for the same arguments."""
    import tempfile  # which is slow to import

    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "report.html")
        _core.write_report(path, schedule, arguments, **options)
        with open(path, encoding="utf-8", errors="replace") as page:
            return Report(page.read())
