"""The rules for recorded incidents, on files that are written here as docs/recorder.md says."""

import gzip
import json
import random
import signal

import pytest
import tool
from recording import verdicts

START = 1_800_000_000
CLOSED = "socketProgress: Connection closed by remote peer n1<41234>"
SAMPLE = tool.ROOT / "tests/formats/incident-1.jsonl"


def ns(seconds):
    return round(seconds * 1e6) * 1000 + START * 10**9


def exits(at, status=1, **more):
    return {"time": at, "status": status} | more


def signalled(at, number, origin="kernel", sender=None, **more):
    sent = {"number": number, "time": at, "from": origin, "sender_name": "other"}
    return {"time": at + 0.001, "signal": sent | ({"sender": sender} if sender else {})} | more


def asked(at):
    end = signalled(at, signal.SIGTERM, "process", 1)
    return end | {"request": end["signal"]}


def crashes(at):
    return signalled(at, signal.SIGSEGV)


def killed(at, sender=77):
    return signalled(at, signal.SIGKILL, "process", sender)


def loses_peer(at):
    return exits(at, warning=CLOSED)


def times_out(at):
    return signalled(at, signal.SIGABRT, "thread")


def host(number, ends, size, skew=0, clock=1e6, comm=1, job="8812", pod=None, **header):
    """The state of one host, whose ranks last moved at 0 by a true clock."""
    ident = f"{random.getrandbits(64):016x}"
    identity = {"job": pod or job, "job_source": "cgroup"} | ({"pod": pod} if pod else {})

    def timed(fields):
        return {
            key: timed(value) if isinstance(value, dict)
            else ns(value + skew) if key in ("time", "moved", "began", "resumed", "still_since")
            else value
            for key, value in fields.items()
        }  # fmt: skip

    def record(kind, **fields):
        return {"schema": 1, "type": kind, "id": ident} | timed(fields)

    last = max((end["time"] for end in ends if end), default=0) + 0.5
    header = {"time": last, "began": -100, "sequence": 1, "ranks": len(ends)} | header
    error = clock and int(clock)
    lines = [record("incident", host=f"n{number}", incident=ident, clock_error=error, **header)]
    for local, end in enumerate(ends):
        rank, pid, hashed = number * len(ends) + local, 100 + local, f"{comm:016x}"
        where = {"comm": hashed, "size": size, "rank": rank, "gpu": local, "gpus": 1}
        lines.append(record("history", pid=pid, parent=1, **identity, **where))
        lines.append(record("joins", pid=pid, comms=[hashed]))
        lines.append(record("progress", pid=pid, moved=0, calls=[5, 50, 50, 3]))
        end = dict(end or {})
        if warning := end.pop("warning", None):
            lines.append(record("last_warning", pid=pid, time=end["time"], text=warning))
        if end:
            lines.append(record("end", pid=pid, **end))
    return [*lines, record("incident_end")]


def job(*hosts, size=None, skews=(), **options):
    size = size or sum(map(len, hosts))
    skews = [*skews, *[0] * len(hosts)]
    return [r for n, ends in enumerate(hosts) for r in host(n, ends, size, skews[n], **options)]


def text_of(records):
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


def answer(records, *arguments, more=""):
    (verdict,) = verdicts("-", *arguments, text=text_of(records) + more)
    ranks = [sorted(each["rank"] for each in verdict[key]) for key in ("culprits", "candidates")]
    return verdict["verdict"], *ranks


CASES = {
    "crash": (job([asked(0.3), crashes(0.1)], [loses_peer(0.2), asked(0.4)]), ("died", [1], [])),
    "followers-first-by-a-hair": (
        job([crashes(0.1), asked(0.2)], [exits(0.09), exits(0.1)]), ("died", [0], []),
    ),
    "exception": (job([exits(1), asked(1.1)], [times_out(600), asked(601)]), ("died", [0], [])),
    "raise-and-srun": (job([asked(1.2), exits(1)], [asked(1.2), asked(1.2)]), ("died", [1], [])),
    "slow-exception": (
        job([exits(3), asked(3.1)], [loses_peer(0.2), loses_peer(0.2)]), ("died", [], [0]),
    ),
    "two-at-once": (job([crashes(0.1), asked(1)], [crashes(0.12), asked(1)]), ("died", [], [0, 2])),
    "two-apart": (job([crashes(0.9), asked(1)], [crashes(0.1), asked(1)]), ("died", [2], [])),
    "two-apart-with-free-clocks": (
        job([crashes(0.9), asked(1)], [crashes(0.1), asked(1)], clock=None), ("died", [], [0, 2]),
    ),
    "a-free-clock-far-behind": (
        job([crashes(0.1), asked(1)], [exits(5), asked(6)], clock=None, skews=[0, -3600]),
        ("died", [0], []),
    ),
    "a-crash-in-the-clean-up": (job([exits(1), crashes(4)], [asked(5)] * 2), ("died", [0], [])),
    "all-fail": (job([exits(1), exits(1.2)], [exits(1.1), exits(1.3)]), ("died", [], [0, 1, 2, 3])),
    "one-killed": (job([killed(0.1), killed(0.2, 1)], [asked(1)] * 2), ("died", [0], [])),
    "cancel": (job([asked(0.1)] * 2, [asked(0.2)] * 2), ("cancelled", [], [])),
    "cancel-by-kill": (job([killed(0.1)] * 2, [killed(0.1)] * 2), ("cancelled", [], [])),
    "cancel-of-single-ranks": (job([killed(0.1)], [killed(0.1)]), ("cancelled", [], [])),
    "cancel-and-crash": (job([asked(0.1), crashes(0.3)], [asked(0.1)] * 2), ("cancelled", [], [])),
    "preemption": (job([asked(0.1)] * 2, [loses_peer(0.11), crashes(9)]), ("cancelled", [], [])),
    "preemption-and-timeout": (job([asked(0.1)] * 2, [times_out(600)] * 2), ("cancelled", [], [])),
    "preemption-or-exception": (job([asked(0.1)] * 2, [exits(0.12), asked(1)]), ("died", [], [2])),
    "timeout-no-snapshot": (job([times_out(9), asked(9.1)], [asked(9.2)] * 2), ("died", [], [])),
    "normal": (job([exits(1, 0)] * 2, [exits(2, 0)] * 2), ("finished", [], [])),
    "left-early": (job([exits(1, 0), times_out(600)], [times_out(600)] * 2), ("died", [0], [])),
    "the-last-save-fails": (job([exits(50), exits(1, 0)], [exits(1, 0)] * 2), ("died", [0], [])),
    "one-host-of-many": (job([exits(1), asked(1.1)], size=8), ("died", [], [0])),
    "a-host-has-no-record": (job([loses_peer(1)] * 2, size=4), ("died", [], [2, 3])),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_who_died_first(name):
    records, expected = CASES[name]
    assert answer(records) == expected
    mixed = records * 2
    random.Random(name).shuffle(mixed)
    assert answer(mixed) == expected


def test_one_crash_among_a_thousand_hosts():
    dice = random.Random(1)
    hosts = [[loses_peer(dice.uniform(0, 2)) for _ in range(8)] for _ in range(1000)]
    hosts[517][5] = signalled(0.0, signal.SIGKILL, oom=True)
    skews = [dice.uniform(-0.5, 0.5) for _ in hosts]
    assert answer(job(*hosts, skews=skews, clock=None)) == ("died", [517 * 8 + 5], [])


@pytest.mark.parametrize(
    ("errors", "hosts"),
    [
        ("pdsh@login: n1: ssh exited with exit code 255\n", ["n1"]),
        ("srun: error: Node failure on n1\n", ["n1"]),
        ("pdsh@login: n1: ssh exited with exit code 127\n", []),
        ("clush: n[1,7] (2): exited with exit code 255\n", []),
    ],
)
def test_a_dead_host_is_named_only_if_the_errors_fit(errors, hosts):
    (verdict,) = verdicts("-", text=text_of(job([loses_peer(1)] * 2, size=4)) + errors, status=3)
    assert verdict["hosts"] == hosts
    assert (verdict["action"] == "drain") == bool(hosts)


def test_incidents_come_latest_first_and_job_chooses():
    old = job([crashes(0.1)], [asked(1)], comm=1, job="7", skews=[-500, -500])
    new = job([asked(1)], [asked(1)], comm=2, job="8")
    found = verdicts("-", text=text_of(old + new), status=3)
    assert [(v["job"], v["verdict"]) for v in found] == [("8", "cancelled"), ("7", "died")]
    assert len(verdicts("-", "--job", 8, text=text_of(old + new), status=0)) == 1


def test_one_pod_chooses_the_whole_job():
    pods = [host(0, [asked(1)], 2, pod="a" * 36), host(1, [crashes(0.1)], 2, pod="b" * 36)]
    assert answer(pods[0] + pods[1], "--job", "a" * 36) == ("died", [1], [])


def test_a_pause_that_one_host_could_not_mark_is_still_a_pause():
    marked = host(0, [None], 2, still_since=0, resumed=50, time=51)
    assert answer(marked + host(1, [None], 2, still_since=0, time=30)) == ("paused", [], [])


def test_the_stored_sample_gives_its_verdict(tmp_path):
    (tmp_path / "packed.gz").write_bytes(gzip.compress(SAMPLE.read_bytes()))
    for path in SAMPLE, tmp_path:
        (verdict,) = verdicts(path, status=3)
        (culprit,) = verdict["culprits"]
        assert (verdict["verdict"], culprit["global_rank"]) == ("not-launched", 3)
        assert culprit["stack"][0]["function"] == "read_shard"
        assert verdict["incident"]["first_end"]["end"]["signal"]["number"] == signal.SIGABRT


@pytest.mark.parametrize("packed", [False, True])
def test_a_file_that_is_cut_anywhere_is_recognised(tmp_path, packed):
    whole = text_of(host(1, [asked(1), crashes(0.1)], 4)).encode()
    whole = gzip.compress(whole) if packed else whole
    (tmp_path / "other").write_text(text_of(host(0, [loses_peer(0.2)] * 2, 4)))
    ends = [at + 1 for at, byte in enumerate(whole[:-1]) if byte == ord("\n")]
    for size in [0, *ends, *random.Random(1).sample(range(12, len(whole) - 2), 20)]:
        (tmp_path / "cut").write_bytes(whole[:size])
        done = tool.run("diagnose", "-j", tmp_path, status=3)
        assert "warning" in done.stderr, size
        culprits = [c["rank"] for v in tool.records(done.stdout, "verdict") for c in v["culprits"]]
        assert culprits in ([], [3]), size
