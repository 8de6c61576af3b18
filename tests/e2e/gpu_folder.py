"""The GPU test's folder for the rig's stand-in GPU, and a way to make ncclbpf answer wrongly."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys

import torch_install
import wheels
from tool import BUILD, NCCLBPF, ROOT

STALL = BUILD / "tests/gpu/libstall.so"
# The edit is made before this exits, and a signal goes on to ncclbpf.
LIAR = """#!/bin/bash
[[ $1 = {command} && $1 != serve ]] || exec {ncclbpf} "$@"
{ncclbpf} "$@" > "$0.$$" &
trap 'kill $!' INT TERM
wait $! || wait $!
status=$?
sed -E {edit} "$0.$$"
exit $status
"""


class Folder:
    def __init__(self, path):
        self.path, self.results = path, path / "results"
        for name in "run.py", "job.py":
            shutil.copy(ROOT / "tests/gpu" / name, path)
        shutil.copytree(ROOT / "tests/gpu/runner", path / "runner")
        (path / "ncclbpf").symlink_to(NCCLBPF)
        plugin = BUILD / "tests/rig/libnccl-profiler-count.so"
        for file in BUILD / "tests/gpu/job", STALL, plugin, wheels.nccl_library(wheels.DEFAULT):
            (path / file.name).symlink_to(file)
        self.python = sys.executable

    def script(self, name, text):
        (self.path / name).unlink(missing_ok=True)
        (self.path / name).write_text(text)
        (self.path / name).chmod(0o755)
        return self.path / name

    def add_pytorch(self, version=torch_install.DEFAULT):
        env = dict(torch_install.install(version).environment)
        env["LD_PRELOAD"] = f"{STALL} {env['LD_PRELOAD']}"
        lines = [f"export {name}={shlex.quote(value)}" for name, value in env.items()]
        lines.append('LD_LIBRARY_PATH+=":$PWD"')  # a rank's folder has the plugin
        lines.append(f'exec {sys.executable} "$@"')
        self.python = self.script("python", "\n".join(["#!/bin/bash", *lines, ""]))

    def lie(self, command, edit):
        """Passes what the commands that match a pattern print through sed."""
        self.script(
            "ncclbpf", LIAR.format(ncclbpf=NCCLBPF, command=command, edit=shlex.quote(edit))
        )

    def start(self, *options, **env):
        # -S leaves only the standard library.
        command = [sys.executable, "-ES", self.path / "run.py", f"--python={self.python}"]
        command += [f"--output={self.results}", "--time-limit=3000", "--check-limit=180", *options]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, text=True, env=os.environ | env, **pipes)

    def run(self, *options, **env):
        return Summary(self.start(*options, **env))

    def survivors(self):
        """Processes that still write to the results."""
        found = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):  # it has ended meanwhile
                if os.readlink(f"/proc/{pid}/fd/2").startswith(str(self.results)):
                    found.append(pid)
        return found


class Summary:
    """`outcomes` and `texts` are by the check's name, such as "cuda hang"."""

    def __init__(self, process):
        self.text, self.errors = process.communicate()
        self.status = process.returncode
        pattern = r"^(pass|FAIL|unclear|not run) +(.*?) +\d+ s  (.*(?:\n {20}.*)*)"
        rows = re.findall(pattern, self.text, re.MULTILINE)
        self.outcomes = {name: outcome for outcome, name, _ in rows}
        self.texts = {name: " ".join(text.split()) for _, name, text in rows}
        print(self.text, self.errors)  # pytest shows it after a failure
