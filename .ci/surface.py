#!/usr/bin/env python3
"""Prints the public surface, an item a line, from the pages that `cargo doc --all-features` has written.

cargo doc --no-deps --all-features && python3 .ci/surface.py target/doc/offload_array > docs/surface.txt
"""

import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path

HEADER = re.compile(r'<(h[34]) class="code-header">(.*?)</\1>', re.DOTALL)
DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>', re.DOTALL)
# These repeat what other crates offer.
BORROWED = ('id="blanket-implementations"', 'id="deref-methods')
# Every type has these by itself. Only `Send` and `Sync` are promised.
UNPROMISED = re.compile(r"\b(Freeze|Unpin|UnsafeUnpin|UnwindSafe|RefUnwindSafe|StructuralPartialEq) for ")


def text(markup: str) -> str:
    markup = re.sub(r'<summary.*?</summary>|<a href="#" class="tooltip".*?</a>', "", markup, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<div", " <div"))).split())


def lines(page: Path, root: Path) -> Iterator[str]:
    name = "::".join([*page.relative_to(root).parent.parts, page.stem.split(".")[1]])
    sections = [part for part in page.read_text().split("<h2 ") if not part.startswith(BORROWED)]
    for declaration in DECLARATION.findall(sections[0]):
        yield f"{name}: {text(declaration)}"
    owner = ""
    for level, markup in HEADER.findall("".join(sections)):
        header = text(markup)
        if level == "h3":
            owner = header
            if " for " in header and not UNPROMISED.search(header):
                yield f"{name}: {header}"
        elif owner and (" for " not in owner or header.startswith("type ")):
            yield f"{name}: {owner}: {header}"


def reexports(page: Path, root: Path) -> Iterator[str]:
    module = "::".join(page.relative_to(root).parent.parts) or "crate"
    for markup in re.findall(r"<code>(pub use .*?)</code>", page.read_text()):
        yield f"{module}: {text(markup)}"


def main() -> None:
    root = Path(sys.argv[1])
    pages = [page for page in root.rglob("*.*.html") if 'http-equiv="refresh"' not in page.read_text()]
    found = {line for page in pages for line in lines(page, root)}
    found.update(line for page in root.rglob("index.html") for line in reexports(page, root))
    print(*sorted(found), sep="\n")


if __name__ == "__main__":
    main()
