"""What a release offered stays, and the files that it wrote keep their meaning.

promises.py records a release under tests/formats. Those records are never edited afterwards.
"""

import promises
import pytest
import tool
from promises import FORMATS, STATIC_OFFERS

RELEASES = sorted(FORMATS.glob("release-*"))
PRINTED = [path for release in RELEASES for path in sorted(release.glob("*.jsonl"))]
# Sentences for people, whose wording may change.
PROSE = {"summary", "evidence", "advice", "text", "message", "reason"}

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def assert_still_offered(release, kind, offered):
    promised = set((release / f"{kind}.txt").read_text().splitlines())
    assert promised
    gone = sorted(promised - offered)
    assert not gone, f"{release.name} had these {kind}:\n" + "\n".join(gone)


@pytest.fixture(scope="module")
def live_offers(nccl):
    return promises.live_offers(nccl)


def test_the_first_release_is_on_record():
    assert FORMATS / "release-0.1.0/snapshot-1.jsonl" in PRINTED


@each_release
@pytest.mark.parametrize("kind", STATIC_OFFERS)
def test_names_stay(release, kind):
    assert_still_offered(release, kind, STATIC_OFFERS[kind]())


@each_release
@pytest.mark.parametrize("kind", ["fields", "metrics", "routes"])
def test_what_a_job_gives_stays(release, kind, live_offers):
    assert_still_offered(release, kind, live_offers[kind])


def holds(new, old):
    """Whether `new` has every value of `old`. It may have further fields, at any depth."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(
            key in new
            and (type(new[key]) is type(value) if key in PROSE else holds(new[key], value))
            for key, value in old.items()
        )
    if isinstance(old, list):
        return isinstance(new, list) and len(new) == len(old) and all(map(holds, new, old))
    return new == old and isinstance(new, bool) == isinstance(old, bool)


@pytest.mark.parametrize("path", PRINTED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_file_gives_the_same_values(path):
    before, now = tool.records(path.read_text()), promises.read_sample(path.name)
    unmatched = iter(now)
    for old in before:
        assert any(holds(new, old) for new in unmatched), f"changed, moved or gone: {old}"
    verdicts = [[r["verdict"] for r in side if r["type"] == "verdict"] for side in (before, now)]
    assert verdicts[0] == verdicts[1]
