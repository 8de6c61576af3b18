"""Job identity, from real cgroups that are named as Slurm and Kubernetes name theirs."""

import contextlib
import os
import uuid

import pytest
import tool
from confine import entering, hierarchy
from synthetic import Synthetic
from tracing import Attach, rows, totals

FIELDS = "job", "step", "pod", "container", "job_source"
POD, CONTAINER = str(uuid.uuid4()), os.urandom(32).hex()


@pytest.fixture(scope="module", params=[1, 2], ids=["cgroup-v1", "cgroup-v2"])
def node(request, root):
    """A cgroup with five processes below it, by what each is."""
    if request.param == 1:
        slurm, pod = "slurm/uid_1000", f"kubepods/burstable/pod{POD}/{CONTAINER}"
    else:
        slurm = "system.slice/slurmstepd.scope"
        pod = f"kubepods-pod{POD.replace('-', '_')}.slice/cri-containerd-{CONTAINER}.scope"
    claim = ["SLURM_JOB_ID=41", "SLURM_STEP_ID=7"]
    places = {
        "first step": (f"{slurm}/job_41/step_0/task_0", []),
        "second step": (f"{slurm}/job_41/step_1/task_0", []),
        "forger": (f"{slurm}/job_42/step_0/task_0", claim),
        "no cgroup": ("plain", claim),
        "pod": (pod, []),
    }
    with hierarchy(request.param) as top, contextlib.ExitStack() as stack:
        processes = {
            name: stack.enter_context(Synthetic(prefix=[*entering(top / place), "env", "-i", *env]))
            for name, (place, env) in places.items()
        }
        yield top, processes


def identity(record):
    return {key: record[key] for key in FIELDS if key in record}


def listed(node, *options):
    top, processes = node
    names = {process.pid: name for name, process in processes.items()}
    done = tool.run("list", "-j", "--cgroup", top, *options)
    return {names[r["pid"]]: identity(r) for r in tool.records(done.stdout, "process")}


def test_the_cgroup_outranks_the_environment(node):
    found = listed(node)
    assert found["pod"].pop("container") == CONTAINER
    assert found.pop("pod") == {"job": POD, "pod": POD, "job_source": "cgroup"}
    # A container around the tests is every process's.
    assert {name: (r["job"], r["step"], r["job_source"]) for name, r in found.items()} == {
        "first step": ("41", "0", "cgroup"),
        "second step": ("41", "1", "cgroup"),
        "forger": ("42", "0", "cgroup"),
        "no cgroup": ("41", "7", "environment"),
    }


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ("41", {"first step", "second step", "no cgroup"}),
        ("41.1", {"second step"}),
        ("42", {"forger"}),
        ("4", set()),
        (POD.upper(), {"pod"}),
        (CONTAINER[:12], {"pod"}),
        (f"containerd://{CONTAINER}", {"pod"}),
    ],
    ids=["job", "step", "other", "prefix", "pod", "container", "kubectl"],
)
def test_job_selects(node, job, expected):
    assert set(listed(node, "--job", job)) == expected


def test_an_array_task_is_explained(node):
    assert "squeue -o %A" in tool.run("list", "--cgroup", node[0], "--job", "41_3").stderr


def test_attach_counts_only_the_job_and_labels_it(node):
    top, processes = node
    with Attach("--cgroup", top, "--job", "42", "--exact", "--per-thread") as tracer:
        tracer.wait_armed(1)
        for cycles, process in enumerate(processes.values(), 1):
            process.do("cycles", cycles)
        records = tracer.stop()
    (row,), (whole,) = rows(records, "proxy.ops"), totals(records, "proxy.ops")
    assert (row["pid"], row["job"], row["step"]) == (processes["forger"].pid, "42", "0")
    assert (whole["value"], whole["job"]) == (3, "42")


def test_a_hostile_job_id_stays_text(root):
    with Synthetic(prefix=["env", 'SLURM_JOB_ID=\x1b[2J"\n' + "9" * 5000]) as process:
        (record,) = tool.records(tool.run("list", "-j", "-p", process.pid).stdout, "process")
        assert "\x1b" not in tool.run("list", "-p", process.pid).stdout
    assert record["job"].startswith('\\x1b[2J"\\x0a99') and len(record["job"]) < 24
