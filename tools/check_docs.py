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


def problems(page: Path, sources: list[str]) -> Iterator[tuple[int, str]]:
    """Each fault of a page, with its offset."""
    text = page.read_text()
    for block in re.finditer(r"^ *```cpp\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL):
        if not any(words(block[1]) in source for source in sources):
            yield block.start(), "this block is not an excerpt of any compiled file"
    prose = re.sub(r"```.*?```|`.*?`", lambda code: " " * len(code[0]), text, flags=re.DOTALL)
    for link in re.finditer(r"\]\(([^):#]+)(#[^)]*)?\)", prose):
        if not (page.parent / link[1]).exists():
            yield link.start(), f"{link[1]} does not exist"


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
