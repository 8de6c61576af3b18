"""Jobs as clusters run them: in containers, on overlays, with libraries that change under them."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import rig
import tool
import wheels
from confine import container, entering, hierarchy, with_only
from rig import SOCKET_RING, Job
from synthetic import Synthetic
from test_attach_truth import assert_equals_plugin
from test_diagnose_faults import assert_blames, victims
from tracing import Attach, attach, notes, rows, select, total

INSIDE = "/image/libnccl.so.2"
WORK = {"iters": 60, "plugin": True, "hold": "init", "gap_us": 500}
EXACT = "--exact", "--per-thread"
# Those that do not depend on how the threads happened to be scheduled.
REPEATABLE = "proxy.ops", "coll.calls", "coll.bytes", "net.ops", "net.bytes"


def contained(library, folder, original=None, outer=(), **options):
    prefix = [*outer, *container(library.parent, folder)]
    return Job(
        INSIDE, debug_file=original or library, prefix=prefix, **WORK | options, **SOCKET_RING
    )


def inside(job):
    """The job's library, as the container has it, once it is loaded."""
    job.wait_held("init")
    return Path(f"/proc/{job.pids[0]}/root{INSIDE}")


def trace(job, *target, armed=2, **options):
    """Traces a held job to its end and checks it against the plugin."""
    job.wait_held("init")
    with Attach(*(target or ("-p", job.pid)), *EXACT, **options) as tracer:
        tracer.wait_armed(armed)
        outer_pids = dict(enumerate(job.pids))
        job.release("init")
        result = job.wait()
        records = tracer.stop() if target else tracer.wait()
    # The plugin knows its threads by their ids in the container, and the tracer by ours.
    own_tids = {outer_pids[thread.rank]: thread.tid for thread in result.plugin}
    assert_equals_plugin(
        result, [r | {"tid": own_tids[r["pid"]]} if is_proxy(r) else r for r in records]
    )
    assert {r["rank"]: r["pid"] for r in rows(records, "proxy.ops")} == outer_pids
    assert "cannot" not in notes(records)
    return records


def is_proxy(record):
    return "pid" in record and record.get("name", "").startswith("proxy.")


def repeatable(records):
    labels = "name", "rank", "op", "datatype", "direction", "peer", "value"
    return sorted(
        str([r.get(key) for key in labels]) for name in REPEATABLE for r in rows(records, name)
    )


def test_stripped_contained_and_deleted_counts_as_plain(each_nccl, tmp_path):
    work = {"ops": ["AllReduce", "AllGather"]}
    with Job(each_nccl, **WORK, **work, **SOCKET_RING) as job:
        plain = trace(job)
    with contained(rig.stripped_copy(each_nccl), tmp_path, each_nccl, **work) as job:
        inside(job).unlink()
        assert f"{INSIDE} (deleted)" in Path(f"/proc/{job.pids[1]}/maps").read_text()
        hidden = trace(job)
    assert repeatable(hidden) == repeatable(plain)
    assert total(hidden, "coll.calls", op="AllGather") == 120


@pytest.mark.parametrize(
    ("fault", "kind"), [("hang", "not-launched"), ("stall_gpu", "gpu-stalled")]
)
def test_stripped_contained_and_deleted_has_the_same_culprit(each_nccl, tmp_path, fault, kind):
    """test_diagnose_faults.py plants the same faults in the plain library."""
    work = {"ranks": 3, "iters": None, "plugin": False, fault: (1, 3)}
    with contained(rig.stripped_copy(each_nccl), tmp_path, each_nccl, **work) as job:
        inside(job).unlink()
        job.release("init")
        job.wait_stuck()
        assert victims(assert_blames(job, kind, 1)) == {0, 2}


@pytest.mark.parametrize("uprobes", ["multi", "perf"])
def test_a_library_replaced_by_another_version(nccl, tmp_path, uprobes):
    with contained(nccl, tmp_path) as job:
        path = inside(job)
        path.unlink()
        shutil.copy(wheels.nccl_library(wheels.TESTED[-1]), path)
        trace(job, env={"NCCLBPF_UPROBES": uprobes})


@pytest.mark.parametrize("uprobes", ["multi", "perf"])
def test_probes_that_can_never_fire_are_reported(nccl, tmp_path, uprobes):
    with contained(nccl, tmp_path, iters=None) as job:
        inside(job).touch()  # copies it up
        job.release("init")
        job.wait_for(3)
        records = attach("-p", job.pid, "-d", 0.5, env=os.environ | {"NCCLBPF_UPROBES": uprobes})
        job.finish()
    assert {n["pid"] for n in select(records, "note") if "never fire" in n["text"]} == {*job.pids}
    assert total(records, "proxy.ops") is total(records, "proxy.active") is None


@pytest.mark.parametrize("content", ["another version", "nothing"])
def test_a_library_written_over_is_not_taken_for_the_one_that_runs(nccl, tmp_path, content):
    other = wheels.nccl_library(wheels.TESTED[-1]) if content != "nothing" else os.devnull
    with contained(nccl, tmp_path) as job:
        shutil.copyfile(other, inside(job))
        records = tool.records(tool.run("list", "-j", "-p", job.pid).stdout)
        job.finish()
    assert not select(records, "process")
    assert {n["pid"] for n in select(records, "note") if "restart" in n["text"]} == {*job.pids}


def test_odd_characters_in_the_path(nccl, tmp_path):
    folder = tmp_path / os.fsdecode(b"a b\n7f00-7f10 r-xp\t\x1b[2J%s%n\"'\\\xff\xc3\xa9 (deleted)")
    library = rig.stripped_copy(nccl, folder)
    with Job(library, **WORK, **SOCKET_RING) as job:
        job.wait_held("init")
        listed = tool.records(tool.run("list", "-j", "-p", job.pid).stdout, "process")
        trace(job)
    library.unlink()
    assert len(listed) == 2
    assert all("\\x1b[2J%s%n" in r["path"] and r["path"].isprintable() for r in listed)


@pytest.mark.parametrize("name", [b") Z 1 1 1 (", b"\x1b]0;x\x07\n\xff%n", b"a\nTgid:\t1"])
def test_a_hostile_process_name(root, name):
    rename = 'mkdir -p "$0" && ln -s "$2" "$0/$1" && exec "$0/$1" "$3"'
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        process = stack.enter_context(Synthetic(prefix=["sh", "-c", rename, folder, name]))
        assert Path(f"/proc/{process.pid}/comm").read_bytes() == name + b"\n"
        text = tool.run("list", "-p", process.pid).stdout
        tracer = stack.enter_context(Attach("-p", process.pid, *EXACT))
        tracer.wait_armed(1)
        process.do("cycles", 9)
        assert total(tracer.stop(), "proxy.ops") == 9
    assert all(line.isprintable() for line in text.split("\n"))
    assert text.split("\n")[1].split()[0] == str(process.pid) and "NCCL" in text.split("\n")[1]


@pytest.mark.parametrize("version", [1, 2])
def test_a_container_is_selected_by_its_cgroup(nccl, tmp_path, version):
    identity = os.urandom(32).hex()
    with hierarchy(version) as top, Job(nccl, gap_us=5000, **SOCKET_RING):
        outer = entering(top / f"docker-{identity}.scope")
        with contained(nccl, tmp_path, outer=outer) as job:
            records = trace(job, "--cgroup", top)
    assert {r["container"] for r in rows(records, "proxy.ops")} == {identity}


def test_the_tracer_in_a_container_of_its_own(nccl, tmp_path):
    """As the DaemonSet runs it: the host's pids, three capabilities, and a root that is bare."""
    script = f"""
    mount -t tmpfs none "$0" && cd "$0" && mkdir proc sys
    mount -t proc proc proc && mount -t sysfs -o ro sysfs sys
    cp {tool.BUILD}/static/ncclbpf . && mount -o remount,ro . && exec "$@"
    """
    bare = tmp_path / "bare"
    bare.mkdir()
    prefix = ["unshare", "--mount", "--net", "--cgroup", "--uts", "sh", "-ec", script, bare]
    prefix += with_only(["sys_admin", "sys_ptrace", "dac_read_search", "sys_chroot"], user=[])
    prefix += ["sh", "-c", 'exec chroot . /ncclbpf "$@"']
    with contained(nccl, tmp_path) as job:
        trace(job, prefix=prefix)


def test_a_reused_pid_is_a_new_process(nccl):
    """In a PID namespace, with the tracer, so that the next pid can be chosen."""
    script = f"""
import json, signal
from pathlib import Path
from rig import SOCKET_RING, Job
from tracing import Attach
pids = []
with Attach("--exact", "--per-thread") as tracer:
    tracer.wait_ready()
    for number, iterations in enumerate([20, 30], 1):
        # Stopped, it takes no pids for its threads, and finds the old and the new at once.
        tracer.process.send_signal(signal.SIGSTOP)
        if pids:
            job.release("exit")
            job.wait()
        first = ["sh", "-c", 'echo 4999 >/proc/sys/kernel/ns_last_pid && exec "$@"', "sh"]
        job = Job({str(nccl)!r}, hold=["load", "init", "exit"], iters=iterations, prefix=first,
                  **SOCKET_RING)
        job.release("load")  # only now that both are forked may a rank's thread take a pid
        job.wait_held("init")
        tracer.process.send_signal(signal.SIGCONT)
        tracer.wait_armed(2 * number)
        job.release("init")
        job.wait_held("exit")
        pids.append(job.pids)
    job.finish()
    print(json.dumps([pids, tracer.stop()]))
"""
    command = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", sys.executable]
    done = subprocess.run(
        [*command, "-c", script], cwd=tool.ROOT / "scripts", capture_output=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    pids, records = json.loads(done.stdout)
    assert pids == [[5000, 5001]] * 2
    counted = sorted((r["pid"], r["value"]) for r in rows(records, "proxy.ops"))
    assert counted == [(5000, 40), (5000, 60), (5001, 40), (5001, 60)]


def test_a_damaged_library_costs_only_its_own_process(nccl, tmp_path):
    damaged = tmp_path / "libnccl.so.2"
    with nccl.open("rb") as whole:
        damaged.write_bytes(whole.read(1 << 20))
    script = (
        "import mmap, signal; m = mmap.mmap(0, 0, mmap.MAP_PRIVATE, 5); print(); signal.pause()"
    )
    with (
        damaged.open() as file,
        subprocess.Popen([sys.executable, "-uc", script], stdin=file, stdout=-1) as victim,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(victim.kill)
        victim.stdout.readline()
        job = stack.enter_context(Job(nccl, **WORK, **SOCKET_RING))
        job.wait_held("init")
        tracer = stack.enter_context(Attach("-p", f"{victim.pid},{job.pid}", *EXACT))
        tracer.wait_armed(2)
        job.release("init")
        assert_equals_plugin(job.wait(), records := tracer.stop())
    assert [n["pid"] for n in select(records, "note") if "damaged" in n["text"]] == [victim.pid]


@pytest.mark.parametrize("second", ["a copy", "another version"])
def test_two_nccls_in_one_process(nccl, tmp_path, second):
    other = wheels.nccl_library(wheels.TESTED[0])
    if second == "a copy":
        other = rig.stripped_copy(nccl)
    with Job(nccl, second_library=other, **WORK, **SOCKET_RING) as job:
        job.wait_held("init")
        with Attach("-p", job.pid, *EXACT) as tracer:
            tracer.wait_armed(4)
            job.release("init")
            result, records = job.wait(), tracer.wait()
    assert len(result.plugin) == 4
    assert_equals_plugin(result, records)
    assert len({r["comm"] for r in rows(records, "proxy.ops")}) == 2
    assert sum(r["value"] for r in rows(records, "coll.calls")) == 4 * WORK["iters"]


@pytest.mark.parametrize("flags", ["-pie -s", "-no-pie"])
def test_nccl_linked_into_the_program(root, tmp_path, flags):
    """NVIDIA's wheels have no static library, so this is the synthetic one."""
    sources = sorted((tool.ROOT / "tests/synthetic").glob("*.cpp"))
    build = ["g++", "-O2", "-g", "-fno-exceptions", "-pthread", "-rdynamic", *flags.split()]
    subprocess.run([*build, "-o", tmp_path / "synthetic", *sources], check=True)
    with Synthetic(folder=tmp_path) as process:
        (tmp_path / "synthetic").unlink()
        with Attach("-p", process.pid, *EXACT) as tracer:
            tracer.wait_armed(1)
            process.do("cycles", 9)
            records = tracer.stop()
    for name in "proxy.activations", "proxy.sleeps", "coll.calls":
        assert total(records, name) == 9
