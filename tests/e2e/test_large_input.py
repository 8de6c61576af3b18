"""Input that is large enough to be read on several threads gives what one thread gives."""

import os
import random
import subprocess

import pytest
from bench._ring_job import CULPRIT, ring_job
from fleet import TracedJob
from tool import BUILD, NCCLBPF, records

RANKS = 2048
ONE_CPU = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]


@pytest.fixture(scope="module", params=["diagnose", "report"])
def case(request):
    """The command, and the lines of each node."""
    if request.param == "diagnose":
        return "diagnose", list(ring_job(RANKS))
    job = TracedJob(RANKS // 8, slow=CULPRIT)
    return "report", [job.text(node).splitlines(keepends=True) for node in range(job.nodes)]


def judge(command, path, *prefix, program=NCCLBPF):
    done = subprocess.run([*prefix, program, command, "-j", path], capture_output=True, text=True)
    assert done.returncode in (0, 3), done.stderr
    return done.stdout, done.stderr


def interleaved(nodes, seed=1):
    """As srun passes on the lines of nodes that print at the same time."""
    turns = [lines for lines in map(iter, nodes) for _ in range(lines.__length_hint__())]
    random.Random(seed).shuffle(turns)
    return [next(lines) for lines in turns]


def test_the_order_of_hosts_repeats_and_the_number_of_threads_change_nothing(case, tmp_path):
    command, nodes = case
    path, plain = tmp_path / "all", [line for lines in nodes for line in lines]
    path.write_text("".join(plain))
    assert path.stat().st_size > 4 << 20, "too small to start a thread"
    expected = judge(command, path, *ONE_CPU)
    assert CULPRIT in [v["culprits"][0]["rank"] for v in records(expected[0], "verdict")]
    mixed = interleaved(nodes)
    for lines in plain, mixed, mixed + random.Random(2).sample(plain, len(plain) // 3):
        path.write_text("".join(lines))
        assert judge(command, path) == expected

    folder = tmp_path / "folder"
    folder.mkdir()
    for node, lines in enumerate(nodes):
        (folder / f"n{node}").write_text("".join(lines), newline="\r\n")
    assert judge(command, folder) == expected


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_bad_lines_far_into_the_input_are_counted_and_placed(case, build, tmp_path):
    command, nodes = case
    lines = interleaved(nodes)
    first, banner = len(lines) * 2 // 3, len(lines) * 3 // 4
    for place in range(first, len(lines), 101):
        lines[place] = lines[place][:40] + "\n"
    cut = len(range(first, len(lines), 101))
    lines.insert(banner, "Welcome to the cluster\n")
    lines.append("x" * (3 << 20) + "\n")
    (path := tmp_path / "all").write_text("".join(lines))
    output, messages = judge(command, path, program=BUILD / build / "ncclbpf")
    assert f"skipped {cut + 1} damaged records; the first is at {path}:{first + 1}:" in messages
    assert f"the first is at {path}:{banner + 1}: Welcome" in messages
    assert (output, messages) == judge(command, path, *ONE_CPU)
