"""Checks that each C++ block in the docs is an excerpt of compiled code, and that links resolve."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COMPILED = ["examples", "tests", "include", "src", "benchmarks"]


def words(code: str) -> str:
    """The code with its layout taken out, since an excerpt may be indented or wrapped otherwise."""
    return "".join(code.split())


def anchors(page: Path) -> set[str]:
    """What GitHub calls the page's headings in a link."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def problems(page: Path, sources: list[str]) -> Iterator[tuple[int, str]]:
    """Each fault of a page, with its offset."""
    text = page.read_text()
    for block in re.finditer(r"^ *```cpp\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL):
        if not any(words(block[1]) in source for source in sources):
            yield block.start(), "this block is not an excerpt of any compiled file"
    prose = re.sub(r"```.*?```|`.*?`", lambda code: " " * len(code[0]), text, flags=re.DOTALL)
    for link in re.finditer(r"\]\(([^):#]*)(?:#([^)]*))?\)", prose):
        target = page.parent / link[1] if link[1] else page
        if not target.exists():
            yield link.start(), f"{link[1]} does not exist"
        elif link[2] and link[2] not in anchors(target):
            yield link.start(), f"{target.name} has no heading #{link[2]}"


def main() -> int:
    sources = [
        words(path.read_text())
        for folder in COMPILED
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".cpp", ".h")
    ]
    status = 0
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]):
        for offset, problem in problems(page, sources):
            line = page.read_text().count("\n", 0, offset) + 1
            print(f"{page.relative_to(ROOT)}:{line}: {problem}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
