"""Hangs from set-up to teardown, and what differs between ranks. See docs/setup.md.

`make score SCORE=life` runs every case of scripts/score/life_cases.py on real NCCL, and keeps its
snapshots. Those in fixtures/life come from there, without their stacks and hardware.
"""

import dataclasses
import json
import subprocess
import sys

import pytest
from rig import Job
from score import life
from score.life_cases import CASES
from score.scenarios import BASE
from tool import NCCLBPF, ROOT, records, run

FAULT = 3
STORED = ROOT / "tests/fixtures/life"
CASE = {case.name: case for case in CASES}
# Each needs something of the collector that no other here does.
LIVE = ["wrong-interface", "shrink-all-but-one", "destroy-waits-for-peer", "orphan"]
LIVE += ["descriptor-limit"]


def stored(name):
    return life.Sighting.parse((STORED / f"{name}.jsonl").read_text())


def verdict_of(lines, status=FAULT):
    text = "".join(json.dumps(line) + "\n" for line in lines)
    (verdict,) = records(run("diagnose", "-j", "-", input=text, status=status).stdout, "verdict")
    return verdict


def with_settings(sighting, ranks, **values):
    """The snapshots, with a set of their own for these ranks."""
    lines, pids = records(sighting.snapshots), {sighting.pids[f"pid{rank}"] for rank in ranks}
    for setup in [line for line in lines if line["type"] == "setup" and line["pid"] in pids]:
        old = next(
            e for e in lines if e["type"] == "settings" and e["settings"] == setup["settings"]
        )
        setup["settings"] = f"{setup['pid']:016x}"
        lines.append(old | {"settings": setup["settings"], "values": old["values"] | values})
    return lines


def blamed(verdict):
    return verdict["verdict"], sorted(each["rank"] for each in verdict["culprits"])


@pytest.mark.parametrize("name", LIVE)
def test_a_live_job_gets_the_right_rank_and_cause(root, name):
    given, said = life.judge(CASE[name], life.look(CASE[name], wait=1, tries=4))
    assert given == "right", said


@pytest.mark.parametrize("name", sorted(path.stem for path in STORED.iterdir()))
def test_a_stored_job_gets_the_right_rank_and_cause(name):
    # Without a stack, it is not known that the rank's own code holds it.
    changes = {"action": "investigate"} if name == "harmless-difference" else {}
    given, said = life.judge(dataclasses.replace(CASE[name], **changes), stored(name))
    assert given == "right", said


def test_another_cases_answer_is_not_graded_right():
    assert life.judge(CASE["split-one"], stored("split-all-but-one"))[0] == "wrong"
    assert life.judge(CASE["protocol"], stored("algorithm"))[0] == "vague"
    assert life.judge(CASE["destroy-graph"], stored("finalized"))[0] == "silent"


def test_differences_are_typed_and_the_odd_one_is_first():
    sighting = stored("buffer-size")
    (difference,) = verdict_of(records(sighting.snapshots))["differences"]
    assert (difference["name"], difference["cause"]) == ("NCCL_BUFFSIZE", True)
    odd, rest = difference["values"]
    assert (odd["value"], odd["ranks"], rest["value"], rest["ranks"]) == (
        "65536",
        "2",
        None,
        "0-1,3",
    )
    assert odd["members"][0]["pid"] == sighting.pids["pid2"]


@pytest.mark.parametrize("name", ["firewall", "send-ring", "split-one", "destroy-graph"])
def test_a_difference_does_not_take_a_hang_that_has_another_cause(name):
    sighting = stored(name)
    odd = {"NCCL_BUFFSIZE": "1024", "NCCL_ALGO": "Tree", "NCCL_P2P_DISABLE": "1"}
    verdict = verdict_of(with_settings(sighting, [1], **odd))
    assert blamed(verdict) == (CASE[name].verdict, list(CASE[name].culprits))
    assert {each["name"]: each["cause"] for each in verdict["differences"]} == dict.fromkeys(
        odd, False
    )


def test_a_default_or_another_letter_case_is_no_difference():
    lines = with_settings(stored("split-one"), [1], NCCL_BUFFSIZE="4194304", NCCL_ALGO="RING")
    assert verdict_of(lines)["differences"] == []


def test_settings_that_were_lost_are_unknown_and_not_unset():
    lines = records(stored("buffer-size").snapshots)
    odd = next(line for line in lines if "NCCL_BUFFSIZE" in line.get("values", {}))
    for damaged in (
        [e for e in lines if e is not odd],
        [e | {"part": 1} if e is odd else e for e in lines],
    ):
        verdict = verdict_of(damaged)
        assert (verdict["differences"], blamed(verdict)) == ([], ("mismatch", []))


def test_an_even_division_names_no_culprit():
    verdict = verdict_of(with_settings(stored("algorithm-at-first-call"), [3], NCCL_ALGO="Tree"))
    assert (blamed(verdict), verdict["candidate_count"]) == (("misconfigured", []), 4)


def test_a_connection_to_something_else_convicts_nobody():
    lines = records(stored("firewall").snapshots)
    lines = [e | {"to_port": 443} if e["type"] == "stalled_socket" else e for e in lines]
    assert blamed(verdict_of(lines)) == ("setup-stalled", [])


def test_a_rank_that_died_is_not_taken_for_another_jobs_process():
    sighting = stored("destroy-one")
    lines = records(sighting.snapshots)
    for line in lines:
        if line["type"] == "process" and line["pid"] == sighting.pids["pid2"]:
            line["name"] = "another"
    (culprit,) = verdict_of(lines)["culprits"]
    assert (culprit["rank"], culprit["pid"]) == (2, None)


@pytest.mark.parametrize(
    ("version", "cpu", "source"),
    [
        ("2.29.2", "aarch64", "25368a7f"),
        ("2.29.3", "aarch64", None),
        ("2.24.3", "aarch64", "f44ac759"),
    ],
)
def test_a_known_issue_needs_its_release_and_its_condition(version, cpu, source):
    def sources(ranks):
        lines = with_settings(stored("finalized"), ranks, cpu=cpu)
        lines = [e | {"nccl": version} if e["type"] == "process" else e for e in lines]
        return [each["source"][-8:] for each in verdict_of(lines, status=0)["warnings"]]

    assert sources([2]) == ([source] if source else [])
    assert sources([]) == []


PROGRAM = """
import ctypes, os, sys
ctypes.CDLL(sys.argv[1])
os.environ.update(NCCL_PROTO="LL", NCCL_ALGO="x\\x1b" * 300, NCCL_TOKEN="secret-2", KEY="secret-3")
del os.environ["NCCL_BUFFSIZE"]
print(flush=True)
sys.stdin.read()
"""


def test_the_live_environment_is_read_and_no_secret_is_stored(nccl):
    env = {"NCCL_BUFFSIZE": "1", "NCCL_NTHREADS": "64", "NCCL_PROTO_KEY": "secret-1"}
    command = [sys.executable, "-c", PROGRAM, nccl]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=env, **pipes) as process:
        process.stdout.readline()
        text = run("snapshot", "-w0", "-p", process.pid).stdout
        process.stdin.close()
    assert "secret" not in text and "\x1b" not in text
    (settings,) = records(text, "settings")
    variables = {name: value for name, value in settings["values"].items() if name.isupper()}
    assert len(variables.pop("NCCL_ALGO")) < 100
    assert variables == {"NCCL_PROTO": "LL", "NCCL_NTHREADS": "64"}


def test_every_command_shows_the_network_and_warns_of_sockets(nccl):
    options = BASE | {"ranks": 4, "gpus": 2, "nics": 1, "set": "*:NCCL_NET=Socket", "gap_us": 2000}
    with Job(nccl, **options) as job:
        job.wait_for(3)
        driver = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  550.54.15  Release\n"
        (job.node_folder(0) / "proc/driver/nvidia/version").write_text(driver)

        def output(*arguments):
            pids = [f"-p{pid}" for pid in job.node_pids(0)]
            command = [*job.on_node(0), NCCLBPF, *arguments, *pids]
            done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
            return done.stdout

        snapshot = records(output("snapshot"))
        listed, traced = records(output("list", "-j")), records(output("attach", "-j", "-d0.5"))
    # Two ranks share one set, and the name of each node is no difference.
    (settings,) = (line for line in snapshot if line["type"] == "settings")
    assert settings["values"]["network"] == "Socket"
    assert settings["values"]["kernel-driver"] == "550.54.15"
    verdict = verdict_of(snapshot, status=0)
    assert verdict["networks"] == [{"transport": "Socket", "interface": "lo", "count": 2}]
    assert [(each["code"], each["count"]) for each in verdict["warnings"]] == [
        ("sockets-beside-rdma", 2)
    ]
    processes = [line for line in listed if line["type"] == "process"]
    assert {(line["network"], line["interface"]) for line in processes} == {("Socket", "lo")}
    for lines in listed, traced:
        assert any(line.get("code") == "sockets-beside-rdma" for line in lines)
    assert any(line.get("code") == "network" and "Socket" in line["text"] for line in traced)
