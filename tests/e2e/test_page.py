"""The page of --html, as Debian's Chromium shows it. `make bench` has its size and speed."""

import json
import re

import pytest
import tool
from browser import Browser
from cluster import Cluster, stack_lines
from fleet import TracedJob
from rig import SOCKET_RING, Job
from stack_snapshots import LOADING, WAITING
from test_incidents import crashes, exits, job, loses_peer, text_of

FORMATS = tool.ROOT / "tests/formats"
SECTIONS = ["verdict", "map", "waits", "stacks", "links", "steps"]
HOSTILE = "</script><!--<img src=//x onerror=pwn=1>\"'&lt;\u2028{{body}}%s"
# The reader writes U+2028 out, like every character that could break a line.
SHOWN = HOSTILE.replace("\u2028", r"\xe2\x80\xa8")


@pytest.fixture(scope="module")
def browser():
    with Browser() as started:
        yield started


@pytest.fixture
def show(browser, tmp_path):
    """Opens the page of some input. No page may raise an error, or ask for anything."""
    page = tmp_path / "page.html"

    def check():
        assert browser.errors() == [] and browser.requests() == [page.as_uri()]

    def opened(command, text, *arguments, **looks):
        plain = tool.run(command, *arguments, "-", input=text, status=None)
        done = tool.run(command, *arguments, "--html", page, "-", input=text, status=None)
        for part in "returncode", "stdout", "stderr":
            assert getattr(done, part) == getattr(plain, part)
        browser.open(page, **looks)
        check()
        return browser

    yield opened
    check()


def hang(nodes=3, place=lambda gpu: LOADING if gpu == 13 else WAITING):
    cluster = Cluster(nodes, channels=1)
    cluster.all_reduce(cluster.world)
    cluster.quits(13)
    cluster.all_reduce(cluster.world)
    return cluster.snapshot() + "".join(stack_lines(nodes, place))


def ranks(page, state):
    return sorted(map(int, page.each(f".cell.{state} b")))


def legend(page):
    return page.each(".legend li")


def test_a_hang_has_its_verdict_first_and_then_its_evidence(show):
    page = show("diagnose", hang())
    assert page.each("article > section", "e.classList[0]") == SECTIONS
    assert page.text("h1").startswith("Rank 13 (n1, pid 1013, GPU 5) never made the call")
    assert page.each(".host h3") == ["n0", "n1", "n2"]
    assert ranks(page, "culprit") == [13]
    assert ranks(page, "waiting") == [rank for rank in range(24) if rank != 13]
    assert "23 ranks 0-12,14-23" in page.text(".waiters") and "rank 13" in page.text(".awaited")
    odd, usual = page.each(".tree li")
    assert "rank 13" in odd and "load_batch (data.py:84)" in odd and "culprit" in odd
    assert "23 ranks" in usual and "all_reduce" in usual
    assert "no link rates" in page.text(".links.empty") and "no steps" in page.text(".steps.empty")


def test_a_click_shows_a_rank_and_leads_along_its_waits(show):
    page = show("diagnose", hang())
    assert "load_batch" in page.text(".detail")
    page.click('.cell[title^="rank 16 "]')
    detail = page.text(".detail")
    assert "n2, GPU 0, pid 1016" in detail and "train (train.py:107)" in detail
    assert "its receive from rank 15" in detail
    page.click(".detail [data-rank]")
    assert "n1, GPU 7, pid 1015" in page.text(".detail")
    page.click(".awaited [data-rank]")
    assert "pid 1013" in page.text(".detail")


def test_the_keyboard_reaches_every_rank(show):
    page = show("diagnose", hang())
    for _ in range(4):  # the evidence, two states of the legend, and the map
        page.press("Tab")
    assert page.each(".cell:focus b") == ["13"]
    for key, rank in ("ArrowRight", 14), ("ArrowDown", 22), ("ArrowLeft", 21):
        page.press(key)
        assert page.each(".cell:focus b") == [str(rank)] and f"pid 10{rank}" in page.text(".detail")
    page.press("Tab")
    assert not page.each(".cell:focus")


def test_the_verdict_needs_no_script(show):
    page = show("diagnose", hang(), scripts=False)
    assert not page.each(".cell") and "need scripts" in page.text(".map")
    assert "never made the call" in page.text("h1") and legend(page) == ["1 culprit", "23 waiting"]
    assert "load_batch" in page.text(".stacks")


def test_the_policy_stops_scripts_and_requests_that_got_in(browser, tmp_path):
    page = tmp_path / "page.html"
    tool.run("diagnose", "--html", page, "-", input=hang(), status=3)
    (tmp_path / "other.css").write_text("h1 { display: none }")
    planted = '<script>pwn=1</script><link rel="stylesheet" href="other.css"><main>'
    page.write_text(page.read_text().replace("<main>", planted))
    browser.open(page)
    assert browser.evaluate("typeof pwn") == "undefined" and ranks(browser, "culprit") == [13]
    assert browser.each("h1", "getComputedStyle(e).display") == ["block"]


def luminance(colour):
    parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    linear = [p / 12.92 if p <= 0.04045 else ((p + 0.055) / 1.055) ** 2.4 for p in parts]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


# The colours of each element that has text or a sign, with a sign of every state added.
COLOURS = """
    for (const {name} of JSON.parse(document.querySelector(".map script").textContent).states)
        document.querySelector(".map").append(make("i", `sign added ${name}`));
    [...document.querySelectorAll("body *:not(script)")]
        .filter(e => e.matches(".sign") || [...e.childNodes].some(n => n.data?.trim()))
        .map(e => {
            let under = e;
            while (getComputedStyle(under).backgroundColor == "rgba(0, 0, 0, 0)")
                under = under.parentNode;
            return [e.outerHTML.slice(0, 60), getComputedStyle(e).color,
                    getComputedStyle(under).backgroundColor];
        })"""


@pytest.mark.parametrize("dark", [False, True])
def test_all_text_has_contrast_and_no_state_depends_on_colour(show, dark):
    for command, text in ("diagnose", hang()), ("report", TracedJob(3, late=13).whole()):
        page = show(command, text, dark=dark)
        (ground,) = page.each("body", "getComputedStyle(e).backgroundColor")
        assert (luminance(ground) < 0.1) == dark
        for element, *pair in page.evaluate(COLOURS):
            darker, lighter = sorted(map(luminance, pair))
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5, element  # WCAG's level AA
        signs = page.each(".added", "getComputedStyle(e, '::before').content")
        assert len(set(signs)) == len(signs) > 10 and "none" not in signs


def test_a_narrow_screen_does_not_scroll_sideways(show):
    page = show("report", TracedJob(20, late=13).whole(), width=400)
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def assert_is_text(page, *selectors):
    assert page.evaluate("typeof pwn") == "undefined" and not page.each("img")
    assert len(page.each("script")) == 2 and len(page.each("main")) == 1
    for selector in selectors:
        assert SHOWN in "".join(page.each(selector, "e.textContent")), selector


def test_hostile_text_of_a_snapshot_stays_text(show):
    text = hang(place=lambda gpu: [[HOSTILE, "/a.py", 1 + (gpu == 13)]])
    text = text.replace('"host":"n1"', f'"host":{json.dumps(HOSTILE)}')
    page = show("diagnose", f"{text}n9: ssh: connect to host n9 port 22: {HOSTILE}\n")
    assert_is_text(page, "h1", ".host h3", ".detail > p", ".detail dd", ".awaited", ".tree code")
    assert_is_text(page, ".notes")
    assert "</script><!--<img" in page.evaluate("document.title")
    assert SHOWN in page.each(".cell.culprit", "e.title")[0]


def test_hostile_text_of_a_trace_stays_text(show):
    host = HOSTILE.replace("{", "{{").replace("}", "}}") + "{}"
    page = show("report", TracedJob(3, late=13, host=host, function=HOSTILE).whole())
    assert_is_text(page, "h1", ".host h3", ".detail dd", ".awaited", ".stacks code", ".links")


def test_a_straggler_has_its_lateness_place_and_steps(show):
    page = show("report", TracedJob(3, late=13).whole())
    assert page.each("article > section", "e.classList[0]") == SECTIONS
    assert legend(page) == ["1 culprit", "23 on time"] and ranks(page, "culprit") == [13]
    assert 38 <= int(page.text(".cell.culprit i").rstrip("%")) <= 42
    assert "40 %asleep at load_batch (data.py:84)" in page.text(".detail")
    assert "rank 13" in page.text(".awaited") and "load_batch" in page.text(".stacks .blamed")
    heights = page.each(".chart rect", "e.height.baseVal.value")
    assert len(heights) == 70 and 2.7 < heights[40] / heights[0] < 3.3
    assert page.each(".chart .long", "e.textContent") == ["1.2 sec"]


def test_a_slow_link_comes_first_among_the_links(show):
    page = show("report", TracedJob(3, slow=10).whole())
    (slow,) = page.each(".links tr.blamed")
    assert slow == page.each(".links tr")[1]
    assert re.match(r"rank 10 n1 mlx5_2\s+rank 18 n2.*12.00 GB/s.*times as slow", slow, re.S)
    assert len(page.each(".histogram .blamed")) == 1
    assert "12 more links are left out" in page.text(".links")
    assert ranks(page, "culprit") == [10, 18] and "12.00 GB/s" in page.text(".detail")
    assert "only for a straggler" in page.text(".waits.empty")


def test_a_comparison_is_above_the_findings(show, tmp_path):
    (tmp_path / "before").write_text(TracedJob(2, step_ns=200 * 10**6).whole())
    page = show("report", TracedJob(2, late=3, job=2).whole(), "--baseline", tmp_path / "before")
    assert page.each("section", "e.classList[0]")[:2] == ["comparison", "verdict"]
    assert re.search(r"\b(399|40\d)\.\d msec", page.text(".comparison h1"))
    assert "rank 3" in page.text(".comparison dl")


def test_a_large_job_has_an_overview_and_a_search(show):
    page = show("report", TracedJob(300, late=2001, varied=True).whole())
    assert page.each(".host h3")[0] == "n250" and len(page.each(".host")) == 12
    assert "9,590 more places are left out" in page.text(".stacks")
    page.click("canvas", at=(0.03, 0.1))
    assert "n0, GPU 0" in page.text(".detail")
    page.click(".later")
    assert page.each(".host h3")[0] == "n12"
    page.click("input")
    page.type("2399")
    assert "n299, GPU 7" in page.text(".detail") and "detail is left out" in page.text(".detail")
    page.click(".legend li")
    assert page.each(".host h3") == ["n250"] and "load_batch" in page.text(".detail")


def test_many_different_stacks_are_cut_but_not_the_culprits(show):
    page = show("diagnose", hang(place=lambda gpu: [[f"f{gpu}", "/a.py", 1]]))
    branches = page.each(".tree li")
    assert "f13" in branches[0] and len(branches) == 9
    assert "16 more ways with 16 threads left out" in branches[-1]


def test_a_stalled_link_is_listed(show):
    cluster = Cluster(nodes=3, channels=1)
    cluster.world.link(15, 16, 0).broken = True
    cluster.all_reduce(cluster.world)
    page = show("diagnose", cluster.snapshot())
    assert re.match(r"rank 15 n1\s+rank 16 n2.*stalled", page.text(".links .blamed"), re.S)


def test_a_deadlock_is_a_loop(show):
    page = show("diagnose", (tool.ROOT / "tests/fixtures/life/send-ring.jsonl").read_text())
    assert (
        page.text(".cycle .arrow") == "wait for each other" and len(page.each(".awaited li")) == 3
    )


def test_a_host_that_sent_nothing_is_on_the_map_and_in_the_notes(show):
    traced = TracedJob(3)
    failure = "n1: ssh: connect to host n1 port 22: No route to host\n"
    page = show("report", traced.text(0) + failure + traced.text(2))
    assert page.text(".kind") == "no finding" and ranks(page, "absent") == list(range(8, 16))
    assert page.each(".host")[-1].split() == ["n1", "sent", "nothing"]
    assert "No route to host" in page.text(".notes") and ": 8-15" in page.text(".notes")
    assert "n0, GPU 0" in page.text(".detail")


def test_one_node_of_a_large_job_is_not_swamped_by_the_rest(show):
    page = show("report", TracedJob(1000).text(5))
    assert ranks(page, "on-time") == list(range(40, 48)) and len(page.each(".cell")) == 8
    assert legend(page) == ["7,992 no data", "8 on time"]


def test_the_job_with_a_finding_comes_first_and_each_has_its_own_map(show):
    jobs = [TracedJob(2, job=n, late=3 if n == 7 else None) for n in range(1, 23)]
    page = show("report", "".join(each.whole() for each in jobs))
    assert page.each("nav .kind") == ["straggler"] + 21 * ["no finding"]
    assert page.each(".cell.culprit", "e.closest('article').id") == ["job1"]
    page.click("#job2 .cell:last-child")
    assert "pid 7003" in page.text("#job1 .detail") and "pid 1007" in page.text("#job2 .detail")
    assert "Only the first 20 of the 22 verdicts" in page.text("main > .left-out")


def test_each_incident_of_a_folder_has_its_own_ranks(show, tmp_path):
    died = job([loses_peer(1.1), loses_peer(1.2)], [crashes(1), loses_peer(1.1)])
    finished = job([exits(500, 0), exits(500, 0)], comm=2, job="9", began=400)
    (tmp_path / "records").mkdir()
    (tmp_path / "records/a.jsonl").write_text(text_of(died + finished))
    page = show("diagnose", (FORMATS / "incident-1.jsonl").read_text(), tmp_path / "records")
    assert page.each("nav .kind") == ["finished", "died", "not-launched"]
    assert legend(page) == ["2 ended", "1 culprit", "3 ended", "1 culprit", "3 waiting"]
    assert "rank 2" in page.text("#job2 .detail") and "SIGSEGV" in page.text("#job2 .detail")
    assert page.each("#job2 rect", "e.textContent")[:2] == ["1.0 /sec", "10 /sec"]
    assert "read_shard" in page.text("#job3 .tree .named")


def test_files_of_release_0_1_say_what_they_lack(show):
    page = show("diagnose", (FORMATS / "snapshot-1.jsonl").read_text())
    assert ranks(page, "culprit") == [1] and ranks(page, "waiting") == [0, 2]
    assert "no stack" in page.text(".stacks.empty") and "an earlier ncclbpf" in page.text(".notes")
    page = show("report", (FORMATS / "summary-1.jsonl").read_text())
    assert ranks(page, "culprit") == [3]
    assert page.each("article .empty", "e.classList[0]") == ["stacks", "links", "steps"]


def test_a_running_job_gets_its_pages_from_attach_and_diagnose(browser, nccl, tmp_path):
    page = tmp_path / "page.html"
    with Job(nccl, ranks=2, gap_us=20_000, sparse=True, **SOCKET_RING) as running:
        running.wait_for(3)
        done = tool.run("attach", "-j", "-d", 1, "-p", running.pid, "--html", page)
        assert tool.records(done.stdout, "counter")
        browser.open(page)
        tool.run("diagnose", "-p", running.pid, "--html", page)
        for command in "attach", "diagnose":
            assert command in browser.text("header") and not browser.errors()
            pids = browser.each(".cell", r"Number(/pid (\d+)/.exec(e.title)[1])")
            assert pids == list(running.pids)
            browser.open(page)
    assert browser.text(".kind") == "healthy" and legend(browser) == ["2 moving"]


@pytest.mark.parametrize("command", ["diagnose", "report", "attach"])
def test_a_file_that_cannot_be_written_fails_before_any_work(command, tmp_path):
    work = ["--", "touch", tmp_path / "ran"] if command == "attach" else [tmp_path / "absent"]
    for path, why in (tmp_path / "no/page.html", "No such file"), (tmp_path, "Is a directory"):
        (error,) = tool.run(command, "--html", path, *work, status=1).stderr.splitlines()
        assert f"cannot write the page to {path}: {why}" in error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["diagnose", "report"])
def test_a_file_is_replaced_only_by_a_page(command, tmp_path):
    old, new = tmp_path / "old.html", tmp_path / "new.html"
    old.write_text(10**6 * "x")
    for page in old, new:
        tool.run(command, "--html", page, "-", input="", status=1)
    assert old.read_text() == 10**6 * "x" and not new.exists()
    sample = FORMATS / ("summary-1.jsonl" if command == "report" else "snapshot-1.jsonl")
    tool.run(command, "--html", old, sample, status=None)
    assert old.read_text().endswith("</html>\n")
    assert "No space left" in tool.run(command, "--html", "/dev/full", sample, status=1).stderr


def test_an_input_is_not_taken_for_the_page(tmp_path):
    first, second = tmp_path / "n0.snap", tmp_path / "n1.snap"
    first.write_text(text := hang())
    second.write_text(text)
    assert "holds records" in tool.run("diagnose", "--html", first, second, status=1).stderr
    assert first.read_text() == text
