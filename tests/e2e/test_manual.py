"""The README, the changelog and the manual hold together, and agree with the program."""

import re
from collections import Counter

from tool import ROOT

VERSION = re.search(r"^VERSION := (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them: a heading that repeats gets -1, -2 and so on."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    texts = (re.sub(r"\]\(.*?\)", "", each).strip().lower() for each in headings)
    slugs = Counter(re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in texts)
    return {f"{slug}-{i}" if i else slug for slug, count in slugs.items() for i in range(count)}


def links(page):
    """Each relative link or image, with the file and the anchor that it leads to."""
    for link in re.findall(r"\]\((?![a-z]+:)([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [
        link
        for link, target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


def names_in(function):
    """The strings in a function of finding.c, which has the names that JSON uses."""
    source = (ROOT / "user/model/finding.c").read_text()
    body = re.search(rf"^const char \*{function}\(.*?^}}", source, re.MULTILINE | re.DOTALL)[0]
    return set(re.findall(r'"([a-z-]+)"', body))


def finding_kinds():
    return names_in("finding_name")


def actions():
    return names_in("action_name")


def test_a_broken_link_is_noticed(tmp_path):
    (tmp_path / "other.md").write_text("# `diagnose -j`\n## Limits\n## Limits\n```\n# Code\n```\n")
    good = ["other.md", "other.md#diagnose--j", "other.md#limits-1", "#1-its-own", "https://x/y"]
    bad = ["gone.md", "other.md#limits-2", "other.md#code", "#limits", "gone.svg"]
    page = tmp_path / "page.md"
    page.write_text("# 1. It's own\n" + "".join(f"[`a`\nb]({link}) " for link in good + bad))
    assert broken_links(page) == bad


def test_every_link_leads_somewhere():
    assert [f"{p.relative_to(ROOT)}: {link}" for p in PAGES for link in broken_links(p)] == []


def test_every_page_can_be_reached_from_the_readme():
    reached = [ROOT / "README.md"]
    for page in reached:
        reached += {to for _, to, _ in links(page) if to in PAGES and to not in reached}
    assert [page for page in PAGES if page not in reached] == []


def test_the_pages_that_the_sources_name_exist():
    folders = [ROOT / name for name in ("bpf", "scripts", "tests", "user")]
    kinds = {".c", ".h", ".in", ".mk", ".py", ".service", ".sh", ".yaml", ".yml"}
    sources = [path for folder in folders for path in folder.rglob("*") if path.suffix in kinds]
    named = {name for p in sources for name in re.findall(r"\bdocs/[\w/-]+\.md", p.read_text())}
    assert len(named) > 10 and [name for name in named if not (ROOT / name).exists()] == []


def test_every_kind_of_finding_and_every_action_is_explained():
    text = "".join(
        (ROOT / "docs" / name).read_text() for name in ("hangs.md", "died.md", "slow.md")
    )
    explained = set(re.findall(r"^(?:\| \[?|### )`([a-z-]+)`", text, re.MULTILINE))
    assert {"gpu-stalled", "straggler"} < finding_kinds() and "drain" in actions()
    assert (finding_kinds() | actions()) - explained == set()


def test_the_stored_variables_are_listed():
    source = (ROOT / "user/model/settings.c").read_text()
    stored = re.findall(r'(?:VARIABLE|DEFAULTS)\("(\w+)"', source)
    page = (ROOT / "docs/setup.md").read_text()
    listed = re.search(
        r"^### The variables that are stored\n.*?^((?: {4}[^\n]+\n)+)", page, re.M | re.S
    )
    assert listed[1].split() == sorted(stored) and f"[{len(stored)} variables]" in page


def test_the_changelog_and_the_images_have_the_makefiles_version():
    assert re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == VERSION
    folder = ROOT / "scripts/deploy/kubernetes"
    for path in ROOT / "docs/deploy.md", folder / "Dockerfile", folder / "daemonset.yaml":
        assert set(re.findall(r"ncclbpf:(\d[\d.]*)", path.read_text())) == {VERSION}, path
