"""Checks the verdicts on planted hangs. Each job is then healed, and must be cleared."""

import re

from . import ncclbpf
from .job import Job
from .trial import CLOSING_SECONDS, CannotRun, expect, require

CULPRIT = 1
TRIES = 3


def is_settled(snapshot):
    channels = [row for link in snapshot.of("link") for row in link["channels"]]
    return not any(row[1] in ("moved", "new") for row in channels) and not any(
        record.get("moved") or record.get("launching") for record in snapshot.records
    )


def snapshot_at_rest(job, wait):
    """Ranks take turns on the GPU, so the first snapshot may still see their last steps."""
    job.trial.sleep(0.3)
    for _ in range(TRIES):
        snapshot = ncclbpf.snapshot(job, wait)
        if is_settled(snapshot):
            break
    return snapshot


def snapshot_with_probes(job, wait, times=1):
    """Before Linux 6.10, a snapshot probes CUDA only with the longer wait that it asks for.

    The check needs time for that wait so many times.
    """
    snapshot = snapshot_at_rest(job, wait)
    asked = re.findall(r"use --wait (\d+)", " ".join(snapshot.notes()))
    if not asked:
        return snapshot
    wait = max(map(int, asked))
    if times * wait + CLOSING_SECONDS > job.trial.seconds_left():
        raise CannotRun(f"on this kernel a snapshot needs {wait} s; raise --check-limit")
    return ncclbpf.snapshot(job, wait)


def expect_verdict(job, path, kind, culprits, status=3):
    found_status, verdict = ncclbpf.diagnose(job.trial, path)
    found = [(each["rank"], each["pid"]) for each in verdict.get("culprits", [])]
    expect(
        f"the verdict ({verdict['summary']})",
        (verdict["verdict"], found, found_status),
        (kind, [(rank, job.pids[rank]) for rank in culprits], status),
    )
    return verdict


def expect_cleared(job, heal, wait):
    """The job runs meanwhile: at rest within one node, nothing shows that its calls have ended."""
    heal()
    job.do("pace", 10)
    process = ncclbpf.start(job.trial, "snapshot", *ncclbpf.target(job), "--wait", wait)
    job.trial.wait_until(lambda: job.run(5) and process.poll() is not None, "the snapshot", 0)
    expect_verdict(job, ncclbpf.Output(job.trial, process).path, "healthy", [], status=0)
    job.finish()


def expect_protocol(snapshot, protocol):
    """Also that the FIFOs were read. In LL, that means the flags inside the data."""
    links = [link for link in snapshot.of("link") if "proto" in link]
    expect("the protocol", {link["proto"] for link in links}, {protocol})
    sends = [row for link in links if "to" in link for row in link["channels"] if row[1] == "stuck"]
    require(sends, "no send is seen to be stuck")
    # The sender has passed on all that it has, so its next slot cannot be full.
    expect("`ready` of the stuck sends", {row[8] for row in sends}, {False})


def across_nodes(plant, kind, protocol):
    def check(trial, program, options):
        job = Job(trial, program, ranks=3, protocol=protocol).warm_up()
        heal = plant(job, CULPRIT)
        snapshot = snapshot_at_rest(job, options.wait)
        expect_verdict(job, snapshot.path, kind, [CULPRIT])
        expect_protocol(snapshot, protocol)
        expect_cleared(job, heal, options.wait)
        return f"{kind}: rank {CULPRIT} of 3 was named, then cleared"

    return check


hang = across_nodes(Job.leave_out, "not-launched", "Simple")
hang_ll = across_nodes(Job.leave_out, "not-launched", "LL")
stall = across_nodes(Job.stall, "gpu-stalled", "Simple")
stall_ll = across_nodes(Job.stall, "gpu-stalled", "LL")


def node_stall(trial, program, options):
    """Nothing passes a proxy, as on NVLink. With one GPU, that is a communicator of one rank."""
    job = Job(trial, program, ranks=1).warm_up()
    heal = job.stall(0)
    snapshot = snapshot_with_probes(job, options.wait, times=2)
    expect("links", snapshot.of("link"), [])
    # Only PyTorch's list of unfinished calls can tell that the GPU is the cause.
    kind, culprits = ("gpu-stalled", [0]) if program.name == "pytorch" else ("inconclusive", [])
    expect_verdict(job, snapshot.path, kind, culprits)
    process = snapshot.one("process", pid=job.pids[0])
    found = [process.get(field) for field in ("cpu", "launching", "awaits_gpu")]
    expect(f"cpu, launching and awaits_gpu {snapshot.notes()}", found, ["cuda", False, True])
    # NCCL counts no launches of a lone rank, so only probes see it go on.
    expect_cleared(job, heal, snapshot.one("snapshot")["wait"] / 1e9)
    return f"{kind}, as a fault: its CPU waited in {process.get('cpu_function')}"


def node_hang(trial, program, options):
    job = Job(trial, program, one_host=True).warm_up()
    heal = job.leave_out(CULPRIT)
    snapshot = snapshot_with_probes(job, options.wait)
    expect("the ranks of the node", {comm["local_ranks"] for comm in snapshot.of("comm")}, {2})
    expect_verdict(job, snapshot.path, "not-launched", [CULPRIT])
    expect_cleared(job, heal, options.wait)
    return f"not-launched: rank {CULPRIT} of 2 was named, then cleared"
