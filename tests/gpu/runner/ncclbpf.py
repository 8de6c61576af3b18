"""Runs ncclbpf on the job's own processes, and keeps all that it prints."""

import json
import os
import re
import signal
import urllib.request
from collections import Counter

from .trial import HERE, last_words, require, require_running

# In place of the machine's name, which the results then need not reveal.
HOST = "gpu-test"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def start(trial, *arguments, out="jsonl"):
    number = sum(process.args[0] == str(HERE / "ncclbpf") for process in trial.processes)
    env = dict(os.environ, NCCLBPF_HOST=HOST)
    name = f"{number + 1:02}-{arguments[0].lstrip('-')}"
    return trial.start(name, [HERE / "ncclbpf", *arguments], out=out, env=env)


def target(job):
    return "-p", ",".join(map(str, job.pids))


class Output:
    """The records of a command, which this waits for."""

    def __init__(self, trial, process, statuses=(0,)):
        self.status, self.path = trial.wait(process), process.output
        complaint = f"{process.name} exited {self.status}: {last_words(process.log)}"
        require(self.status in statuses, complaint)
        self.records = [json.loads(line) for line in self.path.read_text().splitlines()]

    def of(self, kind, **fields):
        wanted = dict(fields, type=kind).items()
        return [record for record in self.records if wanted <= record.items()]

    def one(self, kind, **fields):
        found = self.of(kind, **fields)
        require(len(found) == 1, f"{self.path.name} has {len(found)} {kind} records {fields}")
        return found[0]

    def counters(self):
        """By process, which is None for a total, and by name."""
        counts = Counter()
        for row in self.of("counter"):
            counts[row.get("pid"), row["name"]] += row["value"] or 0
        return counts

    def frames(self, stack):
        """A stored stack's rows, innermost first, and whether it reaches its thread's start."""
        parts = sorted(self.of("frames", stack=stack), key=lambda part: part["first"])
        rows = [row for part in parts for row in part["frames"]]
        return rows, any(part.get("complete") for part in parts)

    def notes(self):
        """What ncclbpf says that it could not see."""
        texts = [record.get("problem") for record in self.records]
        texts += [note["text"] for note in self.of("cpu_note") + self.of("stack_note")]
        return sorted(set(filter(None, texts)))


def run(trial, *arguments, statuses=(0,)):
    return Output(trial, start(trial, *arguments), statuses)


def snapshot(job, wait):
    return run(job.trial, "snapshot", *target(job), "--wait", wait)


def diagnose(trial, path):
    """The exit status and the first verdict. It is also kept as people would read it."""
    found = run(trial, "diagnose", "-j", path, statuses=(0, 3))
    trial.wait(start(trial, "diagnose", path, out="txt"))
    require(found.of("verdict"), f"{found.path.name} has no verdict")
    return found.status, found.of("verdict")[0]


def _wait_for_messages(trial, process, pattern, count=1):
    def said():
        require_running(process)
        found = re.findall(pattern, process.log.read_text(errors="replace"))
        return len(set(found)) >= count and found

    return trial.wait_until(said, f"{process.name} to start")


class Attach:
    """`ncclbpf attach`, once its probes are in."""

    def __init__(self, job, *options):
        self.trial = job.trial
        self.process = start(self.trial, "attach", *target(job), "-jv", "--per-thread", *options)
        _wait_for_messages(self.trial, self.process, r"armed .* in pid (\d+)", len(job.pids))

    def wait(self):
        return Output(self.trial, self.process)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.wait()


class Recorder:
    """`ncclbpf serve --record`, once it samples every rank. The job runs until then."""

    def __init__(self, job, *options):
        self.job, self.trial, self.folder = job, job.trial, job.trial.folder / "records"
        arguments = *target(job), "--listen", "127.0.0.1:0", "--record", self.folder, *options
        self.process = start(self.trial, "serve", *arguments, out="log")
        self.url = _wait_for_messages(self.trial, self.process, r"serving (http://\S+)\n")[0]
        self.trial.wait_until(
            lambda: job.run(1) and self.has("rank_samples_total"), "serve to see the ranks", 0.05
        )

    def has(self, metric):
        """Whether that metric, a regular expression, is above 0 for every rank."""
        require_running(self.process)
        with _DIRECT.open(self.url, timeout=10) as answer:
            text = answer.read().decode()
        samples = re.findall(rf'^ncclbpf_{metric}{{.*\bpid="(\d+)".*}} (\S+)$', text, re.MULTILINE)
        return {int(pid) for pid, value in samples if float(value)} >= set(self.job.pids)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        status = self.trial.wait(self.process)
        require(status == 0, f"serve exited {status}: {last_words(self.process.log)}")
