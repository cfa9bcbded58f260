#!/usr/bin/env python3
"""Holds the public surface to the released one, which `docs/surface.txt` lists. It reads the pages that
`cargo doc --no-deps --all-features` has written, and fails if a line of that list is missing from them.

    python3 .ci/surface.py target/doc/offload_array             # check
    python3 .ci/surface.py target/doc/offload_array --print     # the present list, to replace that file at a release

Each line is one promise, so an addition only adds lines. Where an addition could break a program, as a variant of an
exhaustive enum or a name in the prelude would, one line lists all the members.
"""

import argparse
import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parent.parent
HEADER = re.compile(r'<(h[34]) class="code-header">(.*?)</\1>', re.DOTALL)
DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>', re.DOTALL)
# These repeat what other crates offer.
BORROWED = ('id="blanket-implementations"', 'id="deref-methods')
# Programs cannot name these traits, or rely on a type's lacking one.
UNPROMISED = re.compile(r"(\b(Freeze|UnsafeUnpin|StructuralPartialEq)|!\w+) for ")


def text(markup: str) -> str:
    markup = re.sub(r'<summary.*?</summary>|<a href="#" class="tooltip".*?</a>', "", markup, flags=re.DOTALL)
    plain = html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<div", " <div").replace("</div>", " ")))
    return " ".join(re.sub(r"// (Required|Provided) .*", "", plain).split())


def split(code: str, separator: str) -> list[str]:
    """The parts between the separators that lie outside all brackets."""
    parts, depth = [""], 0
    for before, character in zip(" " + code, code):
        depth += (character in "<([{") - (character in ">)]}" and before + character != "->")
        if character == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


def data_promises(declaration: str) -> Iterator[str]:
    """Of a struct, an enum or a variant."""
    head, _, body = declaration.removesuffix("}").partition(" {")
    members = split(body, ",")
    yield head
    for member in members:
        if not member.startswith("/*"):
            yield from (f"{head}: {promise}" for promise in data_promises(member))
    if body and "non_exhaustive" not in head and not any(member.startswith("/*") for member in members):
        yield f"{head}: has only {', '.join(member.partition(' {')[0] for member in members)}"


def trait_promises(declaration: str) -> Iterator[str]:
    """Every public trait is sealed, so a new bound or item breaks nothing."""
    head, _, body = declaration.removesuffix("}").partition(" {")
    name, *bounds = split(head, ":")
    yield name
    yield from (f"{name}: {bound}" for bound in split(": ".join(bounds), "+"))
    yield from (f"{name}: {item}" for item in split(body.replace(" { ... }", ";"), ";"))


def page_promises(page: str) -> Iterator[str]:
    # A type alias's page goes on with the declaration of the type that it stands for.
    for declaration in map(text, DECLARATION.findall(page)[:1]):
        yield from (trait_promises if re.match(r"pub (unsafe )?trait ", declaration) else data_promises)(declaration)
    owner = ""
    for level, markup in HEADER.findall("".join(part for part in page.split("<h2 ") if not part.startswith(BORROWED))):
        header = text(markup)
        if level == "h3":
            owner = header
            if " for " in header and not UNPROMISED.search(header):
                yield header
        elif owner and (" for " not in owner or header.startswith("type ")):
            yield f"{owner}: {header}"


def promises(pages: Path) -> Iterator[str]:
    for path in pages.rglob("*.html"):
        page, module = path.read_text(), path.relative_to(pages).parent.parts
        if path.name == "index.html":
            reexports = sorted(map(text, re.findall(r"<code>(pub use .*?)</code>", page)))
            yield from (f"{'::'.join(module) or 'crate'}: {reexport}" for reexport in reexports)
            if module == ("prelude",):
                others = [item.stem for item in path.parent.glob("*.*.html")]
                yield f"prelude: has only {len(reexports) + len(others)} names"
        elif path.name.count(".") == 2 and 'http-equiv="refresh"' not in page:
            name = "::".join([*module, path.name.split(".")[1]])
            yield from (f"{name}: {promise}" for promise in page_promises(page))
    features = tomllib.loads((ROOT / "Cargo.toml").read_text())["features"]
    yield from (f"feature: {feature}" for feature in features)
    yield from (f"feature: default: {feature}" for feature in features["default"])


def implied(present: set[str]) -> Iterator[str]:
    """What is offered for the elements of a trait is offered for those of its subtraits too."""
    pattern = re.compile(r"\w+: pub trait (\w+): (\w+)")
    for narrow, wide in (found.groups() for found in map(pattern.fullmatch, present) if found):
        yield from (line.replace(f"impl<T: {wide}>", f"impl<T: {narrow}>") for line in present)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", type=Path)
    parser.add_argument("--print", action="store_true")
    options = parser.parse_args()
    present = set(promises(options.pages))
    if options.print:
        print(*sorted(present), sep="\n")
        return
    released = set((ROOT / "docs/surface.txt").read_text().splitlines())
    if missing := sorted(released - present - set(implied(present))):
        sys.exit("\n".join(["These promises of the released surface are gone or changed:", *missing]))
    print(f"All {len(released)} promises of the released surface hold. Since then:", *sorted(present - released), sep="\n")


if __name__ == "__main__":
    main()
