"""Real PyTorch dies under the recorder. `make score` has every ending, on both backends."""

import recording
from score import endings


def test_a_pause_and_then_a_crash_and_the_real_watchdog(torch_job, tmp_path):
    job = torch_job
    job.start("mesh")
    with recording.recorders(job, tmp_path, "--stuck-after", 3) as exporters:
        recording.wait_moving(exporters, job.ranks)
        endings.pause_once(job, tmp_path)
        job.set_timeout(4)
        job.strike("segfault", 3, "mesh")
        job.wait_gone(grace=10)
        recording.wait_ends(tmp_path, job.pids)
    died, paused = recording.verdicts(tmp_path, "--job", 4242, status=3)
    (culprit,) = died["culprits"]
    assert (died["verdict"], died["hosts"]) == ("died", ["node1"])
    assert (culprit["global_rank"], culprit["pid"]) == (3, job.pids[3])
    assert (culprit["end"]["signal"]["number"], culprit["end"]["signal"]["from"]) == (11, "kernel")
    assert culprit["history"]["last_calls"][0]["group"].startswith("mesh_")
    assert (paused["verdict"], paused["fault"], paused["culprits"]) == ("paused", False, [])
