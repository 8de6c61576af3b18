"""Hangs on one node that show only in CUDA's polls: NCCL counts no send, and no CPU is in CUDA."""

from rig import Job
from tool import BUILD, records, run

ONE_NODE = {"ranks": 3, "gpus": 3, "nics": 0, "ops": ["SendRecv"], "ahead": 8}
ONE_NODE |= {"watchdog": True, "sparse": True}
PRELOAD = {"LD_PRELOAD": str(BUILD / "tests/stacks/awaiting.so")}


def watch(job, wait, known):
    """Gives each rank's record, and the snapshot. A crowded machine may need a longer wait."""
    for seconds in wait, 4 * wait, 16 * wait:
        text = run("snapshot", "-w", seconds, "-p", job.pid).stdout
        processes = {each["pid"]: each for each in records(text, "process")}
        ranks = [processes[pid] for pid in job.pids]
        if all("awaits_gpu" in ranks[rank] for rank in known):
            break
    return ranks, text


def diagnose(text, status):
    (verdict,) = records(run("diagnose", "-j", "-", input=text, status=status).stdout, "verdict")
    return verdict


def test_watchdogs_show_which_rank_has_not_made_the_call(nccl):
    with Job(nccl, **ONE_NODE, hang=(1, 3), env=PRELOAD | {"AWAIT": "sleep"}) as job:
        job.wait_stuck()
        ranks, text = watch(job, 2.5, known=[0, 1, 2])
    assert [each["awaits_gpu"] for each in ranks] == [True, False, True]
    assert not any(each.get("cpu") == "cuda" or "polling" in each for each in ranks)
    verdict = diagnose(text, status=3)
    assert verdict["verdict"] == "not-launched"
    assert [each["pid"] for each in verdict["culprits"]] == [job.pids[1]]


def test_a_job_that_polls_a_stalled_gpu_is_stuck_and_an_idle_one_is_not(nccl):
    options = {"stall_gpu": (1, 3), "iters": 16, "hold": "exit"}
    with Job(nccl, **ONE_NODE, **options, env=PRELOAD | {"AWAIT": "poll"}) as job:
        job.wait_stuck()
        ranks, text = watch(job, 1.2, known=[0, 1, 2])
        assert [(each["awaits_gpu"], each["polling"]) for each in ranks] == [(True, True)] * 3
        verdict = diagnose(text, status=3)
        assert (verdict["verdict"], verdict["culprits"]) == ("inconclusive", [])
        assert sorted(each["pid"] for each in verdict["candidates"]) == sorted(job.pids)

        job.heal()
        job.wait_held("exit")
        job.wait_stuck(planted=False)  # by then the watchdogs have seen the last calls end
        ranks, text = watch(job, 2.5, known=[1, 2])
    # Rank 0's heartbeat asks about one event all the time, but records it anew.
    assert [each.get("awaits_gpu") for each in ranks] in ([None, False, False], [False] * 3)
    diagnose(text, status=0)
