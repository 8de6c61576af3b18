"""Asks ncclbpf about a job of the rig as an operator would: on each node, and then of them all."""

import subprocess
from pathlib import Path

import torch_rig
from rig import Job
from tool import NCCLBPF, Record, records, run

from score.grade import Answer


def on_each_node(job: Job | torch_rig.Job, *arguments: object, program: Path = NCCLBPF) -> str:
    """Runs ncclbpf at once on all nodes that still have a rank, and joins what they print."""
    started = []
    for node in range(job.nodes):
        pids = ",".join(
            str(pid) for pid in job.node_pids(node) if Path(f"/proc/{pid}/exe").exists()
        )
        if not pids:
            continue
        command = [*job.on_node(node), program, *arguments, "-p", pids]
        started.append(
            subprocess.Popen(
                list(map(str, command)),
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )
        )
    return "".join(process.communicate(timeout=120)[0] for process in started)


def report(job: Job | torch_rig.Job, seconds: float, *options: object) -> tuple[list[Record], str]:
    """The merged trace of all nodes, and what they printed."""
    summaries = on_each_node(job, "attach", "-j", "-d", seconds, *options)
    return records(run("report", "-j", "-", input=summaries, status=None).stdout), summaries


def findings(merged: list[Record]) -> list[Record]:
    """On a busy machine, proxies are truly starved: that is left out."""
    return [r for r in merged if r["type"] == "verdict" and r["verdict"] != "proxy-starved"]


def _answer(job: Job, verdicts: list[Record]) -> Answer:
    """Several findings about one job count as one that names all of their ranks."""

    def ranks(key: str) -> list[int]:
        parties = [party for verdict in verdicts for party in verdict.get(key, [])]
        # A rank that has died has no pid.
        return [
            job.pids.index(party["pid"]) if party["pid"] else party.get("job_rank", party["rank"])
            for party in parties
            if party["pid"] or party["rank"] is not None
        ]

    hosts = [
        int(party["host"].removeprefix("node")) if party["host"].startswith("node") else -1
        for verdict in verdicts
        for party in verdict["culprits"]
        if not party["pid"] and party["rank"] is None
    ]
    kind = verdicts[0]["verdict"]
    fault = verdicts[0]["fault"] or kind == "straggler"
    answer = Answer(kind, fault, ranks("culprits"), hosts, ranks("candidates"))
    # One `attach` over the whole rig knows only this machine's name, and the ranks on it.
    if hosts == [-1]:
        answer.hosts = sorted({job.gpu(rank).node for rank in answer.candidates})
    return answer


def diagnose(job: Job, wait: float, program: Path = NCCLBPF) -> tuple[Answer, str]:
    """Also gives the snapshots."""
    snapshots = on_each_node(job, "snapshot", "--wait", wait, program=program)
    done = run("diagnose", "-j", "-", input=snapshots, status=None)
    verdicts = records(done.stdout, "verdict")
    assert verdicts, f"no verdict: {done.stderr}"
    return _answer(job, verdicts[:1]), snapshots


def trace(job: Job, seconds: float, by_node: bool) -> tuple[Answer, str]:
    """Also gives the summaries."""
    if by_node:
        merged, summaries = report(job, seconds)
    else:
        summaries = run("attach", "-j", "-d", seconds, "-p", job.pid, status=None).stdout
        merged = records(summaries)
    found = findings(merged)
    return _answer(job, found) if found else Answer("healthy", False), summaries
