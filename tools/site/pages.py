"""A hook for MkDocs, which adds the pages that do not lie in docs/."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[2]
AT_THE_ROOT = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md"}
LINK_OUT_OF_DOCS = re.compile(r"\]\(\.\./([^)#]+)")
WIDE = ".md-grid { max-width: 80rem; }"  # for lines of code of 100 columns
CPP_API = """# C++ API

<a href="../cpp/namespacetenter.html">The reference</a> lists every declaration of the public headers, with
its comment. It has a search of its own.
"""
PYTHON_API = """# Python API

The functions have the names of the C++ ones. [Python](python.md) gives the differences.

::: tenter.jit
::: tenter.report
::: tenter.torch_backend
    options: {members: [backend, fallbacks]}
::: tenter._core
    options: {heading: tenter, toc_label: tenter, show_submodules: true}
"""


def listing(name: str) -> str:
    """A page that shows a source file, or the files of a folder."""
    path = ROOT / name
    files = sorted(each for each in path.iterdir() if each.is_file()) if path.is_dir() else [path]
    blocks = [f'````{each.suffix[1:]} title="{each.name}"\n{each.read_text()}````' for each in files]
    return "\n\n".join([f"# {name}", *blocks])


def page_for(name: str) -> str:
    """The page that stands for a path from the root."""
    return AT_THE_ROOT.get(name, f"source/{name.rstrip('/')}.md")


def on_files(files: Any, config: Any) -> None:
    """Adds the README, the references, and each source file that a page links to."""
    pages = {"cpp-api.md": CPP_API, "python-api.md": PYTHON_API, "wide.css": WIDE}
    for name, page in AT_THE_ROOT.items():
        from_docs = re.sub(r"\]\((?!#|\w+:)", "](../", (ROOT / name).read_text())
        pages[page] = from_docs.replace("](../docs/", "](")
    for text in [*pages.values(), *(file.content_string for file in files.documentation_pages())]:
        for name in set(LINK_OUT_OF_DOCS.findall(text)) - set(AT_THE_ROOT):
            pages[page_for(name)] = listing(name)
    for page, text in pages.items():
        files.append(File.generated(config, page, content=text))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Points the links that leave docs/ at those pages."""
    return LINK_OUT_OF_DOCS.sub(lambda link: f"]({page_for(link[1])}", markdown)
