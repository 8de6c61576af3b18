"""Processes that share a stripped library each have the debug files under their own root."""

import contextlib
import shutil
import subprocess

import pytest
import synthetic
from confine import mounting
from exporter import Exporter
from synthetic import Synthetic
from tracing import Attach, cgroup, rows

pytestmark = pytest.mark.usefixtures("root")

# The synthetic library's communicator. Only its debug file tells where the hash lies.
COMM = f"{0x5717E71C:016x}"


@pytest.fixture
def folder(tmp_path):
    """The synthetic program and its stripped library, whose debug file is in `package`."""
    for name in "synthetic", "libsynthetic.so":
        shutil.copy(synthetic.FOLDER / name, tmp_path)
    for name in "package", ".debug":
        (tmp_path / name).mkdir()
    library, debug = tmp_path / "libsynthetic.so", tmp_path / "package/libsynthetic.debug"
    subprocess.run(["objcopy", "--only-keep-debug", library, debug], check=True)
    subprocess.run(["objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", library], check=True)
    return tmp_path


@pytest.mark.parametrize("installed", [(True, False), (False, True)], ids=["first", "second"])
def test_a_debug_file_serves_only_the_process_that_has_it(folder, installed):
    install = mounting(f"mount --bind {folder}/package {folder}/.debug")
    expected = {}
    with cgroup("pids") as (group, entering), contextlib.ExitStack() as stack:
        tracer = stack.enter_context(Attach("--cgroup", group, "--exact", "--per-thread"))
        for count, has_it in enumerate(installed, 1):
            prefix = [*map(str, entering), *(install if has_it else [])]
            process = stack.enter_context(Synthetic(folder=folder, prefix=prefix))
            tracer.wait_armed(count)
            process.do("calls", 5)
            expected[process.pid] = (COMM if has_it else None, 5)
        found = rows(tracer.stop(), "coll.calls")
    assert {row["pid"]: (row.get("comm"), row["value"]) for row in found} == expected


def test_a_debug_file_installed_later_serves_the_processes_that_start_after_it(folder):
    with cgroup("pids") as (group, entering), contextlib.ExitStack() as stack:
        exporter = stack.enter_context(Exporter("--cgroup", group, "--exact"))

        def comm_of_a_new_process():
            process = stack.enter_context(Synthetic(folder=folder, prefix=list(map(str, entering))))
            exporter.wait_probed([process.pid])
            process.do("calls", 5)
            metrics = exporter.scrape_until(
                lambda m: m.sum("coll_calls_total", pid=process.pid) == 5, "the calls"
            )
            (sample,) = metrics.select("coll_calls_total", pid=process.pid)
            return sample.labels.get("comm")

        assert comm_of_a_new_process() is None
        shutil.copy(folder / "package/libsynthetic.debug", folder / ".debug")
        assert comm_of_a_new_process() == COMM
