"""`ncclbpf stacks` on a stuck PyTorch job, against the line at which the fault was planted."""

from tool import records, run, wait_until


def test_a_rank_that_waits_for_its_loader_stands_apart_and_the_loader_has_the_file(torch_job):
    def look():
        text = ""
        for node in range(torch_job.nodes):
            (torchrun,) = torch_job.launcher_pids(node)
            text += run("snapshot", "--wait=0", "-p", torchrun).stdout
        assert max(map(len, text.splitlines())) < 1000, "srun would split this line"
        places = records(run("stacks", "-j", "-", input=text).stdout, "place")
        waiting = [each for each in places if each["gpu_call"] == "cudaStreamSynchronize"]
        return [each["ranks"] for each in waiting] == ["0-2"] and places

    with torch_job.fault("worker", rank=3) as planted:
        places = wait_until(look, "the other ranks to wait")
    (culprit,) = (each for each in places if each["ranks"] == "3" and "loaders" not in each)
    (loader,) = (each for each in places if (each["object"] or "").endswith("/shard-0412.bin"))
    assert "_next_data" in [frame["function"] for frame in culprit["stack"]]
    assert (loader["ranks"], loader["loaders"], loader["system_call"]) == ("3", True, "read")
    assert planted.frame in culprit["stack"] + loader["stack"]


def test_a_brief_snapshot_has_every_place_and_the_same_verdict_in_fewer_threads(torch_job):
    def look(*options):
        pids = ",".join(map(str, torch_job.pids))
        text = run("snapshot", "--wait=2", "-p", pids, *options).stdout
        (verdict,) = records(run("diagnose", "-j", "-", input=text, status=3).stdout, "verdict")
        stacks = records(text, "stack")
        asleep = {(s["pid"], s.get("native")) for s in stacks if s.get("slept")}
        return verdict, asleep, sum(len(s["tids"]) for s in stacks), text

    with torch_job.fault("sleep", rank=3, workload="mesh") as planted:
        whole, whole_places, whole_threads, _ = look()
        brief, brief_places, brief_threads, text = look("--brief")
    (culprit,) = brief["culprits"]
    assert (brief["verdict"], culprit["pid"]) == (whole["verdict"], planted.pid)
    assert planted.frame in culprit["stack"]
    natives = {(s["pid"], s.get("native")) for s in records(text, "stack")}
    assert brief_places and whole_places <= natives
    assert brief_threads < whole_threads
    assert "--brief left out" in run("stacks", "--all", "-", input=text).stdout
