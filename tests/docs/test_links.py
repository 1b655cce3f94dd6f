"""Every relative link in the manual leads to a file, and every anchor to a heading."""

import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import PAGES, prose_of
from tests.support.suite import CHECKOUT


def anchors_in(prose):
    """As GitHub makes them."""
    titles = (re.sub(r"\]\([^)]*\)", "", title) for title in re.findall(r"^#+ +(.*)", prose, flags=re.M))
    slugs = Counter(re.sub(r"[^\w -]", "", title.strip().lower()).replace(" ", "-") for title in titles)
    return {
        f"{slug}-{repeat}" if repeat else slug for slug, count in slugs.items() for repeat in range(count)
    }


def broken_links(page, prose):
    prose = re.sub(r"`[^`\n]*`", "", prose)
    for link in re.findall(r"\]\(([^)\s]+)", prose) + re.findall(r"^\[[^]]+\]: +(\S+)", prose, flags=re.M):
        parts = urlsplit(link)
        target = (CHECKOUT / page).parent / unquote(parts.path) if parts.path else CHECKOUT / page
        if parts.scheme:
            continue
        if not target.exists() or (parts.fragment and parts.fragment not in anchors_in(prose_of(target))):
            yield link


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    assert list(broken_links(page, prose_of(page))) == []


def test_a_missing_file_or_heading_is_found():
    prose = (
        "[a](gone.md), [b](flags.md#gone), [c](#gone), [d](flags.md#markers), [e](https://example.org/gone)"
    )
    assert list(broken_links("docs/plan.md", prose)) == ["gone.md", "flags.md#gone", "#gone"]


def test_the_readme_lists_every_page():
    readme = prose_of("README.md")
    assert [page for page in PAGES if page.startswith("docs/") and f"]({page})" not in readme] == []
