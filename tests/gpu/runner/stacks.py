"""Checks what is read of a hung rank: its stacks, and PyTorch's groups and calls."""

from pathlib import Path

from . import ncclbpf
from .hangs import CULPRIT, expect_verdict, snapshot_at_rest
from .job import Job
from .trial import expect, require

# A thread that waits in libcuda spins, so each look finds it at another instruction.
LOOKS = 5


def main_thread(snapshot, pid):
    found = [stack for stack in snapshot.of("stack", pid=pid) if pid in stack["tids"]]
    require(found, f"process {pid} has no stack {snapshot.notes()}")
    return found[0]


def expect_frames(program, rows, functions):
    """The job's own innermost frames must be these. Rows start with function, file and line."""
    own = [row for row in rows if Path(row[1] or "").name in ("job.c", "job.py")]
    # The compiler may add a suffix, as in wait_for_gpu.isra.0.
    found = [(row[0].split(".")[0], row[2] if program.line_of("obey") else None) for row in own]
    wanted = [(function, program.line_of(function)) for function in functions]
    expect("the job's frames", found[: len(wanted)], wanted)


def expect_stack(job, snapshot, rank, functions):
    """Gives the module of each native frame."""
    thread = main_thread(snapshot, job.pids[rank])
    native, complete = snapshot.frames(thread.get("native"))
    modules = [row[3] or "?" for row in native]
    require(complete, f"rank {rank}'s native stack is cut after {modules[-3:]} {snapshot.notes()}")
    own = snapshot.frames(thread.get("python"))[0] if job.program.name == "pytorch" else native
    expect_frames(job.program, own, functions)
    return modules


def stacks(trial, program, options):
    job = Job(trial, program).warm_up()
    heal = job.leave_out(CULPRIT)
    watched = snapshot_at_rest(job, options.wait)
    for snapshot in [watched, *(ncclbpf.snapshot(job, 0) for _ in range(LOOKS - 1))]:
        modules = expect_stack(job, snapshot, 0, ["wait_for_gpu", "obey"])
        in_driver = sum(module.startswith("libcuda.so") for module in modules)
        require(in_driver, f"rank 0's stack has no frame of libcuda: {modules[:8]}")
        expect_stack(job, snapshot, CULPRIT, ["read_command"])
    waiting, culprit = (watched.one("process", pid=pid) for pid in job.pids)
    places = [waiting.get("cpu"), culprit.get("cpu")]
    expect(f"where the CPUs are {watched.notes()}", places, ["cuda", "elsewhere"])
    function = waiting.get("cpu_function")
    require("StreamSynchronize" in (function or ""), f"rank 0 is said to be in {function}")
    trial.wait(ncclbpf.start(trial, "stacks", "--native", "--all-threads", watched.path, out="txt"))
    heal()
    job.finish()
    return f"{LOOKS} whole stacks in {function}; {in_driver} of {len(modules)} frames in libcuda"


def torch_state(trial, program, options):
    job = Job(trial, program).warm_up()
    version = job.do("describe")[0]["torch"]
    heal = job.leave_out(CULPRIT)
    # The watchdog strikes finished calls off its list once a second.
    trial.sleep(1)
    snapshot = snapshot_at_rest(job, options.wait)
    for rank, pid in enumerate(job.pids):
        torch, process = snapshot.one("torch", pid=pid), snapshot.one("process", pid=pid)
        require(torch.get("known"), f"rank {rank}'s groups are not known {snapshot.notes()}")
        expect("PyTorch's version", torch["version"], version)
        found = process.get("global_rank"), process.get("rank_source")
        expect("the trainer's rank", found, (rank, "process-group"))
        group, pending = snapshot.one("group", pid=pid), int(rank != CULPRIT)
        wanted = {"rank": rank, "size": 2, "comm": snapshot.one("comm", pid=pid)["comm"]}
        wanted.update(default=True, collectives=job.calls + pending, pending=pending)
        expect(f"rank {rank}'s group", {field: group.get(field) for field in wanted}, wanted)
    number, state, name, shape, site = snapshot.one("group", pid=job.pids[0])["work"][0][:5]
    wanted = job.calls + 1, "all_reduce", "float32[16384]"
    expect("the unfinished call", (number, name, shape), wanted)
    # The old backend does not know which calls have started.
    require(state in ("started", "pending"), f"the unfinished call is said to be {state}")
    expect_frames(program, snapshot.frames(site)[0], ["launch", "obey"])
    verdict = expect_verdict(job, snapshot.path, "not-launched", [CULPRIT])
    expect_frames(program, frame_rows(verdict["culprits"][0]), ["read_command"])
    heal()
    job.finish()
    return f"{name} #{number} of {shape} is {state}, from the right line"


def frame_rows(culprit):
    return [(each["function"], each["file"], each["line"]) for each in culprit.get("stack", [])]
