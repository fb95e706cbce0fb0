"""The API reference is that of the code, and the manual's links lead somewhere."""

import inspect
import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

import pytest

import tapeflow as tf
from docs import build_reference

ROOT = Path(__file__).parent.parent
PAGES = sorted(
    [*ROOT.glob("*.md")]
    + [
        path
        for folder in ("benchmarks", "docs", "examples", "src", "tests")
        for path in (ROOT / folder).rglob("*.md")
        if "node_modules" not in path.parts
    ]
)


@pytest.fixture(scope="module")
def reference():
    return build_reference.Reference()


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """GitHub drops punctuation from a heading, and numbers those that come again."""
    seen = Counter()
    for heading in re.findall(r"(?m)^#+ (.*)", prose_of(page)):
        text = re.sub(r"\]\([^)]*\)", "", heading)
        anchor = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def broken_links(page):
    text = re.sub(r"`[^`]*`", "", prose_of(page))
    inline, defined, in_html = r"\]\(([^)\s]+)", r"(?m)^\[.*\]: (\S+)", r'(?:src|href)="([^"]+)"'
    links = {link for form in (inline, defined, in_html) for link in re.findall(form, text)}
    anchors, broken = {}, []
    for link in sorted(link for link in links if not re.match(r"[a-z]+:", link)):
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        if target not in anchors and target.suffix == ".md" and target.exists():
            anchors[target] = {"", *anchors_of(target)}
        if not target.exists() or anchor not in anchors.get(target, [anchor]):
            broken.append(link)
    return broken


def test_the_reference_is_up_to_date(reference):
    written = {p.name: p.read_text(encoding="utf-8") for p in build_reference.FOLDER.glob("*.md")}
    stale = {name for name, _ in written.items() ^ reference.pages.items()}
    assert not stale, "run `make reference`"


def test_every_public_name_has_a_docstring(reference):
    assert reference.undocumented == []


def test_every_public_name_is_in_the_reference(reference):
    mentioned = set(re.findall(r"`tf\.([\w.]+)", "".join(reference.pages.values())))
    spaces = {name: x for name in tf.__all__ if inspect.ismodule(x := getattr(tf, name))}
    inner = [f"{name}.{member}" for name, space in spaces.items() for member in space.__all__]
    assert {*tf.__all__, *inner} - mentioned == set()


def test_missing_docstrings_are_noticed(monkeypatch):
    monkeypatch.setattr(tf.sin, "__doc__", None)
    monkeypatch.setattr(tf.Model.predict, "__doc__", None)
    monkeypatch.setattr(tf.layers.Dense, "__doc__", None)
    found = build_reference.Reference().undocumented
    assert sorted(found) == ["Model.predict", "tf.layers.Dense", "tf.sin"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_relative_links_resolve(page):
    assert broken_links(page) == []


def test_broken_links_are_noticed(tmp_path):
    (tmp_path / "other.md").write_text("# Use `tf.jit`\n\n## Use tf.jit\n")
    page = tmp_path / "page.md"
    page.write_text(
        "[a](other.md#use-tfjit) [b](other.md#use-tfjit-1) [c](https://example.com) `[d](code)`\n"
        "[`e`](other.md#use) ![f](gone.png) [g](#nowhere)\n"
    )
    assert broken_links(page) == ["#nowhere", "gone.png", "other.md#use"]
