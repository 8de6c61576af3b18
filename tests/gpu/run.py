"""Checks ncclbpf on real NCCL jobs that share one GPU. Run it as root.

Each rank is a process with its own NCCL_HOSTID, so all data goes through the proxies, over
loopback. It needs only Python's standard library; the PyTorch job needs `torch` too.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

HERE = Path(__file__).absolute().parent
NCCLBPF = str(HERE / "ncclbpf")
JOBS = {"cuda": [str(HERE / "job")], "pytorch": [sys.executable, str(HERE / "job.py")]}
MESSAGE_BYTES = 65536
CALLS = 100
SECONDS_PER_CHECK = 600


class Failure(Exception):
    pass


def expect(what, found, wanted):
    if found != wanted:
        raise Failure(f"{what}: expected {wanted}, found {found}")


def start(stack, command, **options):
    """Starts a process that is killed, if it still runs, when `stack` closes."""
    process = stack.enter_context(subprocess.Popen(command, text=True, **options))
    stack.callback(process.kill)
    return process


def records(text, kind):
    return [line for line in map(json.loads, text.splitlines()) if line["type"] == kind]


def answer(rank):
    while not (line := rank.stdout.readline()).startswith("ok "):
        if not line:
            raise Failure(f"process {rank.pid}, a rank, exited {rank.wait()}")
        sys.stderr.write(line)  # NCCL's messages
    return int(line[3:])


class Job:
    """Ranks that have loaded NCCL, and call it only when told to."""

    def __init__(self, stack, command, ranks=2, plugin=False):
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.ranks = []
        for rank in range(ranks):
            arguments = map(str, (rank, ranks, MESSAGE_BYTES, self.folder / "id"))
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            env = self.environment(rank, plugin)
            self.ranks.append(start(stack, [*command, *arguments], env=env, **pipes))
        self.pids = ",".join(str(rank.pid) for rank in self.ranks)
        for rank in self.ranks:
            answer(rank)

    def environment(self, rank, plugin):
        env = dict(os.environ, NCCL_HOSTID=f"node-{rank}", NCCL_RAS_ADDR="127.0.0.1:0")
        env.update(NCCL_NET="Socket", NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
        env.update(NCCL_NET_PLUGIN="none", NCCL_IB_DISABLE="1", NCCL_NVLS_ENABLE="0")
        env.setdefault("NCCL_DEBUG", "WARN")
        if plugin:  # preloaded, since 2.27.3 finds a plugin only by its bare name
            env["NCCL_PROFILER_PLUGIN"] = "libnccl-profiler-count.so"
            env["LD_PRELOAD"] = str(HERE / env["NCCL_PROFILER_PLUGIN"])
            env["COUNT_PLUGIN_REPORT"] = str(self.folder / f"plugin.{rank}")
        return env

    def do(self, command, times=1, ranks=None):
        """Has the ranks carry out a command, and gives their longest time in nanoseconds."""
        for rank in ranks or self.ranks:
            print(command, times, file=rank.stdin, flush=True)
        return max(map(answer, ranks or self.ranks))

    def finish(self):
        for rank in self.ranks:
            rank.stdin.close()
        expect("exit statuses", [rank.wait() for rank in self.ranks], [0] * len(self.ranks))

    def plugin_counts(self):
        """What the profiler plugin counted, by process and in ncclbpf's names."""
        counts = Counter()
        for report in self.folder.glob("plugin.*"):
            for thread in map(json.loads, report.read_text().splitlines()):
                counts[thread["pid"], "proxy.activations"] += thread["active"]
                counts[thread["pid"], "proxy.sleeps"] += thread["sleep"]
                counts[thread["pid"], "proxy.ops"] += sum(link["stops"] for link in thread["links"])
        if not counts:
            raise Failure("the profiler plugin saw no proxy thread; it needs NCCL 2.23 or later")
        return counts


class Tracer:
    """`ncclbpf attach`, with its probes armed."""

    def __init__(self, stack, job, *options):
        command = [NCCLBPF, "attach", "-p", job.pids, "-j", "--per-thread", *options]
        self.process = start(stack, command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        said = ""
        while not re.search(r"tracing \d+ process", line := self.process.stderr.readline()):
            if not line:
                raise Failure(f"attach exited {self.process.wait()}: {said}")
            said += line

    def wait(self):
        """Gives the counters at its end, by process (None for a total) and name."""
        output, said = self.process.communicate()
        expect(f"attach's exit status ({said.strip()})", self.process.returncode, 0)
        counts = Counter()
        for row in records(output, "counter"):
            if row["value"] is not None:
                counts[row.get("pid"), row["name"]] += row["value"]
        return counts

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.wait()


def trace_whole_job(stack, command, steps, calls):
    """Compares an exact trace with the plugin and with the calls that each rank makes."""
    job = Job(stack, command, plugin=True)
    tracer = Tracer(stack, job, "--exact")
    for step in [("init", 1), *steps]:
        job.do(*step)
    job.finish()
    traced, truth = tracer.wait(), job.plugin_counts()
    for (pid, name), count in truth.items():
        expect(f"{name} of process {pid}", traced[pid, name], count)
    expect("coll.calls", traced[None, "coll.calls"], calls * len(job.ranks))
    # Each allreduce has at least a send and a receive on each rank.
    if traced[None, "proxy.ops"] < 2 * CALLS * len(job.ranks):
        raise Failure(f"only {traced[None, 'proxy.ops']} proxy operations for {CALLS} allreduces")
    return f"{traced[None, 'proxy.ops']} proxy operations from {calls} calls a rank"


def check_counts(stack, command, options):
    return trace_whole_job(stack, command, [("run", CALLS)], CALLS)


def check_graph(stack, command, options):
    return trace_whole_job(stack, command, [("run", 1), ("capture", 1), ("replay", CALLS)], 2)


def diagnose(job):
    command = [NCCLBPF, "diagnose", "-p", job.pids, "--wait", "2", "-j"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    for verdict in records(done.stdout, "verdict"):
        culprits = [(culprit["rank"], culprit["pid"]) for culprit in verdict.get("culprits", [])]
        return done.returncode, verdict["verdict"], culprits
    raise Failure(f"diagnose exited {done.returncode} without a verdict")


def check_hang(stack, command, options):
    job = Job(stack, command, ranks=3)
    job.do("init")
    job.do("run", 5)
    first, culprit, last = job.ranks
    job.do("launch", ranks=[first, last])
    expect("the verdict", diagnose(job), (3, "not-launched", [(1, culprit.pid)]))
    job.do("launch", ranks=[culprit])
    job.do("run")
    expect("the verdict once rank 1 has called", diagnose(job), (0, "healthy", []))
    job.finish()
    return "rank 1 was named, and cleared once it had called"


def check_overhead(stack, command, options):
    job = Job(stack, command)
    job.do("init")
    job.do("run")
    calls = max(1, int(options.seconds * 1e9 * CALLS / job.do("run", CALLS)))
    slowdowns = []
    for _ in range(options.pairs):
        untraced = job.do("run", calls)
        tracer = Tracer(stack, job)
        slowdowns.append(100 * (job.do("run", calls) / untraced - 1))
        if not tracer.stop()[None, "proxy.ops"]:
            raise Failure("the tracer counted nothing, so its overhead means nothing")
    job.finish()
    median = statistics.median(slowdowns)
    text = f"{median:+.1f} % (pairs from {min(slowdowns):+.1f} to {max(slowdowns):+.1f})"
    if median > options.max_slowdown:
        raise Failure(f"the job's time changed by {text}, over {options.max_slowdown} %")
    return f"the job's time changed by {text}"


CHECKS = {
    "counts": check_counts,
    "graph": check_graph,
    "hang": check_hang,
    "overhead": check_overhead,
}


def time_out(*_):
    raise Failure(f"no end after {SECONDS_PER_CHECK} s")


def passes(job, check, options):
    signal.alarm(SECONDS_PER_CHECK)
    try:
        with contextlib.ExitStack() as stack:
            passed, text = True, CHECKS[check](stack, JOBS[job], options)
    except (Failure, OSError) as failure:
        passed, text = False, failure
    print(f"{'pass' if passed else 'FAIL'}  {job} {check}: {text}", flush=True)
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", choices=JOBS, action="append", help="only this job")
    parser.add_argument("--check", choices=CHECKS, action="append", help="only this check")
    parser.add_argument("--pairs", type=int, default=7, help="of untraced and traced runs (7)")
    parser.add_argument("--seconds", type=float, default=3, help="of each such run (3)")
    parser.add_argument("--max-slowdown", type=float, default=3, help="in percent (3)")
    options = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("tracing needs root: run it with sudo")
    jobs = options.job or list(JOBS)
    if not options.job and not importlib.util.find_spec("torch"):
        print(f"skip  pytorch: {sys.executable} has no torch; run this with a Python that has")
        jobs.remove("pytorch")
    signal.signal(signal.SIGALRM, time_out)
    results = [passes(job, check, options) for job in jobs for check in options.check or CHECKS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
