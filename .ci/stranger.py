#!/usr/bin/env python3
"""Uses the crate as a stranger would: from a new project, through the package and through a git URL, with the default
features and with none. The project runs the README's code, and every spelling in the manual's tables of translations.

One run takes the package with the default features and the URL without. `--swapped` takes the other two pairs."""

import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The sources and the manual take about half of this. It keeps data files and build products out.
MAX_PACKAGE_BYTES = 1_000_000


def run(folder: Path, *command: str) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def first_program(page: str) -> str:
    return page.split("```rust\n")[1].split("```")[0]


def translations() -> str:
    """The first program of the page, once for each row, with that row's last cell in place of its last comment."""
    page = (ROOT / "docs/migrating.md").read_text()
    head, setting, tail = re.split(r"(?s)(?<=<\(\)> \{\n)(.*)    // [^\n]*\n", first_program(page))
    tables = re.findall(r"(?m)^\|.*\| here \|\n\|[-|]+\|\n((?:\|.*\n)+)", page)
    cells = [row.split(" | ")[-1] for table in tables for row in table.splitlines()]
    spellings = [code.replace(r"\|", "|") for cell in cells for code in re.findall(r"`([^`]+)`", cell)]
    assert len(spellings) > 50, "the tables were not found"
    return "#![allow(unused)]\n" + head + "".join(f"{{\n{setting}    let _ = {{ {code} }};\n}}\n" for code in spellings) + tail


def package(scratch: Path) -> str:
    options = "--quiet --locked --no-verify --allow-dirty --package offload-array".split()
    run(ROOT, "cargo", "package", *options, "--target-dir", str(scratch))
    (archive,) = (scratch / "package").glob("*.crate")
    assert archive.stat().st_size < MAX_PACKAGE_BYTES, f"the package has {archive.stat().st_size} bytes"
    with tarfile.open(archive) as files:
        files.extractall(scratch)
    return f'path = "{scratch / archive.stem}"'


def repository(scratch: Path) -> str:
    copy = shutil.copytree(ROOT, scratch / "repository", ignore=shutil.ignore_patterns(".*", "target"))
    for command in ("init --quiet", "add .", "-c user.name=CI -c user.email=ci@invalid commit --quiet --message Copy"):
        run(copy, "git", *command.split())
    return f'git = "{copy.as_uri()}"'


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        project = scratch / "stranger"
        (project / "src/bin").mkdir(parents=True)
        (project / "src/bin/readme.rs").write_text(first_program((ROOT / "README.md").read_text()))
        (project / "src/bin/translations.rs").write_text(translations())
        # The same versions as the tests', so that nothing more is fetched.
        shutil.copy(ROOT / "Cargo.lock", project)
        sources, is_swapped = [package(scratch), repository(scratch)], "--swapped" in sys.argv
        for source, defaults in zip(reversed(sources) if is_swapped else sources, ("true", "false")):
            dependency = f"offload-array = {{ {source}, default-features = {defaults} }}"
            manifest = f'[package]\nname = "stranger"\nedition = "2024"\n[dependencies]\n{dependency}\n'
            (project / "Cargo.toml").write_text(manifest)
            output = run(project, "cargo", "run", "--quiet", "--bin", "readme")
            assert output.startswith("π ≈ 3.14159"), output
            if defaults == "true" and not is_swapped:
                run(project, "cargo", "run", "--quiet", "--bin", "translations")
            print(f"{dependency}: {output}", end="")


if __name__ == "__main__":
    main()
