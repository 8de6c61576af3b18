"""Checks that the recorder's folder names the culprit once the job is gone."""

import signal

from .hangs import CULPRIT, expect_verdict
from .job import Job
from .ncclbpf import Recorder
from .stacks import expect_frames, frame_rows
from .trial import require_running

STUCK_SECONDS = 3


def wait_for_ends(job, recorder):
    def are_recorded():
        require_running(recorder.process)
        states = recorder.folder.glob("*/*.0000.jsonl")
        return sum(path.read_text().count('"type":"end"') for path in states) >= len(job.pids)

    for process in job.processes:
        job.trial.wait(process)
    job.trial.wait_until(are_recorded, "the record of each rank's end")
    recorder.stop()


def moving_job(trial, program, *options):
    job = Job(trial, program).warm_up()
    recorder = Recorder(job, *options)
    job.do("pace", 20)
    job.run(50)
    return job, recorder


def recorded_hang(trial, program, options):
    job, recorder = moving_job(trial, program, "--stuck-after", STUCK_SECONDS)

    def snapshots():
        require_running(recorder.process)
        paths = recorder.folder.glob("*/*.jsonl*")
        return {path for path in paths if ".0000." not in path.name and path.suffix != ".part"}

    earlier = snapshots()  # on a busy machine, the job may have stood still before
    job.leave_out(CULPRIT)
    trial.wait_until(lambda: snapshots() - earlier, "the recorder's snapshot")
    job.signal(signal.SIGTERM)
    wait_for_ends(job, recorder)
    verdict = expect_verdict(job, recorder.folder, "not-launched", [CULPRIT])
    expect_frames(program, frame_rows(verdict["culprits"][0]), ["read_command"])
    return f"rank {CULPRIT} and its stack were named after the job had been cancelled"


def recorded_death(trial, program, options):
    job, recorder = moving_job(trial, program)
    job.signal(signal.SIGKILL, [CULPRIT])
    trial.wait(job.processes[CULPRIT])
    trial.sleep(1)  # ranks that are killed together count as cancelled
    job.signal(signal.SIGTERM)
    wait_for_ends(job, recorder)
    expect_verdict(job, recorder.folder, "died", [CULPRIT])
    return f"rank {CULPRIT} was named as the first to die"
