"""usage: PYTHONPATH=scripts NCCLBPF=RELEASE python tests/e2e/promises.py FOLDER    (as root)

Records what a release offers, for test_promises.py to hold later builds to. FOLDER is
tests/formats/release-VERSION. Each *.txt lists one kind of offer, one to a line, and each *.jsonl
is what the release printed for a stored sample.
"""

import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
import urllib.error
import uuid
from pathlib import Path

import synthetic
import tool
import wheels
from confine import entering, hierarchy
from driven import GROUPS, HPX, Driven, profiler
from exporter import Exporter
from rig import SOCKET_RING, Job
from synthetic import Synthetic
from tracing import Attach, attach, cgroup, select

FORMATS = tool.ROOT / "tests/formats"
DEFINITIONS = tool.ROOT / "tests/fixtures/definitions"
RULES = tool.ROOT / "scripts/deploy/prometheus/ncclbpf.rules.yml"
# The command that reads each kind of stored sample.
READERS = {"snapshot": "diagnose", "summary": "report"}
# These appear only if the scheduler happens to run things in a certain way.
BY_CHANCE = re.compile(r"\.perturbed |\.rival\b|\.disk_wait |\.blocked_in |^report outlier ")
JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}
JSON_TYPES |= {list: "array", dict: "object"}


def flags():
    """Each spelling of each option, with "=" if it takes a value, and what a letter stands for."""
    commands = re.findall(r"^  ([a-z]+)  +[A-Z]", tool.run("--help").stdout, re.MULTILINE)
    verbs = re.findall(r"ncclbpf (counters [a-z]+) ", tool.run("counters", "--help").stdout)
    found = set()
    for command in *commands, *verbs:
        found.add(command)
        text = tool.run(*command.split(), "--help").stdout
        for letter, name in re.findall(r"^  (?:(-.), |    )(--[a-z-]+=?)", text, re.MULTILINE):
            found |= {f"{command} {name}", f"{command} {name} {letter}".rstrip()}
    return found


def counters():
    listed = tool.records(tool.run("counters", "list", "-j").stdout)
    return {f"{each['name']} {each['unit']}".rstrip() for each in listed}


def rules():
    found = re.findall(r"- (alert|record): (\S+)", RULES.read_text())
    return {f"{kind} {name}" for kind, name in found}


def _paths(path, value):
    if value is not None:
        yield f"{path} {JSON_TYPES[type(value)]}"
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _paths(f"{path}.{key}", part)
    elif isinstance(value, list):
        for part in value:
            yield from _paths(f"{path}[]", part)


def _fields(command, records, planted=()):
    """Verdicts differ by kind. Only planted ones count, since a busy machine adds others."""
    found = set()
    for record in records:
        kind = record["type"]
        if kind == "verdict":
            if record["verdict"] not in planted:
                continue
            kind += f":{record['verdict']}"
        for key, value in record.items():
            found.update(_paths(f"{command} {kind} .{key}", value))
    return found


def _printed(*arguments, **options):
    return tool.records(tool.run(*arguments, "-j", status=None, **options).stdout)


def _as_input(records):
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


def _metrics(text):
    found = {" ".join(pair) for pair in re.findall(r"^# TYPE (\S+) (\S+)$", text, re.MULTILINE)}
    for name, labels in re.findall(r"^(\w+)\{(.*)\} \S+$", text, re.MULTILINE):
        found |= {f"{name} {{{key}}}" for key in re.findall(r'(\w+)="(?:[^"\\]|\\.)*"', labels)}
    return found


def _routes(exporter):
    found = set()
    for path in re.findall(r" (/[a-z]+)\b", tool.run("serve", "--help").stdout):
        with contextlib.suppress(urllib.error.HTTPError):
            exporter.get(path)
            found.add(f"GET {path}")
    return found


@contextlib.contextmanager
def _job(nccl, **options):
    """In a pod's container and a Slurm step, so that it has every label."""
    with hierarchy(2) as top:
        prefix = entering(top / f"kubepods/pod{uuid.uuid4()}/{os.urandom(32).hex()}")
        env = {"SLURM_JOB_ID": "8812", "SLURM_STEP_ID": "0"}
        with Job(nccl, ranks=3, prefix=prefix, env=env, **options, **SOCKET_RING) as job:
            yield job


def _slow_job(nccl):
    """It has a straggler and a mismatch; later, a proxy under a quota."""
    planted = "straggler", "mismatch"
    with (
        cgroup() as (quota, _),
        _job(nccl, late_cpu=(2, 20), wrong_type=(1, 10), hold="run") as job,
    ):
        job.wait_held("run")
        target = "-p", job.pid, "--exact"
        with (
            Exporter(*target) as exporter,
            Attach(*target, "--per-thread", "-I", 500, "--summary") as tracer,
        ):
            exporter.wait_probed(job.pids)
            tracer.wait_armed(3)
            job.release("run")
            job.wait_for(80)
            traced = tracer.stop(status=3)
            fields = _fields("attach", traced, planted)
            fields |= _fields("report", _printed("report", "-", input=_as_input(traced)), planted)
            fields |= _fields("list", _printed("list", "-p", job.pid))
            for _ in range(3):  # one may end before any count has changed
                fields |= _fields("snapshot", _printed("snapshot", "-p", job.pid))
            fields |= _fields("diagnose", _printed("diagnose", "-p", job.pid), ["healthy"])

            limit = "cpu.max" if (quota / "cpu.max").exists() else "cpu.cfs_quota_us"
            (quota / limit).write_text("10000")
            (quota / "cgroup.procs").write_text(str(job.pids[0]))
            starved = select(attach("-p", job.pid, "-d", 2), "verdict")
            fields |= _fields("attach", starved, ["proxy-starved"])
            return fields, _metrics(exporter.get("/metrics")), _routes(exporter)


def _stuck_job(nccl, verdict, **fault):
    with _job(nccl, **fault) as job:
        job.wait_stuck()
        snapshot = _printed("snapshot", "-w", 0.3, "-p", job.pid)
        fields = _fields("snapshot", snapshot)
        fields |= _fields("diagnose", _printed("diagnose", "-w", 0.3, "-p", job.pid), [verdict])
        merged = _printed("diagnose", "-", input=_as_input(snapshot))
        return fields | _fields("diagnose", merged, [verdict])


def _estimates(busy):
    """On a loaded machine, a short trace can end before its first window has."""
    fields = _fields("attach", attach("-p", busy.pid, "-d", 0.5))
    return "attach totals .filled array" in fields and fields


def _other_libraries():
    """ROCm and HPX; and a busy process, whose counts are estimates, and one that gets a note."""
    with profiler(70) as rocm, Driven(HPX, "--hpx:threads=1") as hpx:
        target = "-p", f"{rocm.pid},{hpx.pid}", "--exact"
        with Exporter(*target) as exporter, Attach(*target, "--per-thread") as tracer:
            exporter.wait_probed([rocm.pid, hpx.pid])
            tracer.wait_armed(GROUPS + 1)
            rocm.do("info", "config", "device", "sample 1 failing", "sample 2 empty", "sample 4")
            hpx.do("1 10 3 100 0")
            fields = _fields("attach", tracer.stop())
            scraped = exporter.scrape_until(
                lambda m: m.sum("rocm_value_count") and m.sum("hpx_phases_total"), "their work"
            )
    with Synthetic() as busy:
        busy.start("loop", 5000, 0)
        fields |= tool.wait_until(lambda: _estimates(busy), "a trace with estimates")
    with tempfile.TemporaryDirectory() as name:
        for file in "synthetic", "libsynthetic.so":
            shutil.copy(synthetic.FOLDER / file, name)
        with Synthetic(folder=Path(name)) as damaged:
            os.truncate(Path(name, "libsynthetic.so"), 4096)
            fields |= _fields("list", _printed("list", "-p", damaged.pid))
    return fields, _metrics(scraped.text)


def live_offers(nccl):
    """JSON fields with their types, metrics with their types and labels, and routes."""
    fields, metrics, routes = _slow_job(nccl)
    fields |= _stuck_job(nccl, "not-launched", hang=(1, 3))
    fields |= _stuck_job(nccl, "network-stalled", stall_link=(1, 3))
    more_fields, more_metrics = _other_libraries()
    fields |= more_fields | _fields("doctor", _printed("doctor"))
    fields |= _fields("counters-list", _printed("counters", "list"))
    files = sorted(DEFINITIONS.glob("extra/*.yaml"))
    base = DEFINITIONS / "shipped/built-in-list.yaml"
    fields |= _fields("counters-check", _printed("counters", "check", "--base", base, *files))
    fields = {line for line in fields if not BY_CHANCE.search(line)}
    return {"fields": fields, "metrics": metrics | more_metrics, "routes": routes}


STATIC_OFFERS = {"flags": flags, "counters": counters, "rules": rules}


def read_sample(name):
    """What the build prints for the sample of this name, and its exit status."""
    done = tool.run(READERS[name.partition("-")[0]], "-j", FORMATS / name, status=None)
    return [*tool.records(done.stdout), {"type": "exit", "status": done.returncode}]


def record(folder):
    folder.mkdir()
    offers = {kind: find() for kind, find in STATIC_OFFERS.items()}
    # Only what every run shows is kept, so that the test does not depend on chance.
    runs = [live_offers(wheels.nccl_library(wheels.DEFAULT)) for _ in range(3)]
    offers |= {kind: set.intersection(*(run[kind] for run in runs)) for kind in runs[0]}
    for kind, lines in offers.items():
        (folder / f"{kind}.txt").write_text("".join(f"{line}\n" for line in sorted(lines)))
    for sample in FORMATS.glob("*.jsonl"):
        (folder / sample.name).write_text(_as_input(read_sample(sample.name)))


if __name__ == "__main__":
    record(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
