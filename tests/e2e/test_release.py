"""What is shipped, installed outside the checkout as a user would install it."""

import functools
import os
import re
import subprocess
from pathlib import Path

import node
import pytest
import tool
from exporter import Metrics
from rig import SOCKET_RING, Job
from test_attach_truth import assert_equals_plugin
from test_manual import VERSION, actions, finding_kinds
from tracing import Attach

UNIT = "/lib/systemd/system/ncclbpf.service"
# With no unit but ours, so that it starts nothing else.
SYSTEMD = """
mount -t cgroup2 none /sys/fs/cgroup
mkdir -p /run/units && cd /run/units
for each in default sysinit basic; do printf '[Unit]\\nDefaultDependencies=no' >$each.target; done
exec env -i container=test SYSTEMD_UNIT_PATH=/run/units SYSTEMD_GENERATOR_PATH=/run/none \\
    /lib/systemd/systemd --log-target=console
"""


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def make(*arguments, folder=tool.ROOT):
    """Apart from any make that runs the tests."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
    build = [f"BUILD={os.path.relpath(tool.BUILD, folder)}"] if folder == tool.ROOT else []
    return output("make", "-s", f"-j{os.cpu_count()}", *build, *arguments, cwd=folder, env=env)


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


@functools.cache
def built_deb():
    make("deb")
    return tool.BUILD / f"ncclbpf_{VERSION}_{output('dpkg', '--print-architecture').strip()}.deb"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    make("install", f"PREFIX={prefix}")
    return prefix


def assert_traces(program, nccl, monkeypatch, prefix=()):
    monkeypatch.setattr(tool, "NCCLBPF", program)
    with Job(
        nccl, iters=40, plugin=True, hold="init", gap_us=500, prefix=prefix, **SOCKET_RING
    ) as job:
        job.wait_held("init")
        own_pid = Path(f"/proc/{job.pid}/status").read_text().partition("\nNSpgid")[0].split()[-1]
        with Attach("-p", own_pid, "--exact", "--per-thread", prefix=prefix) as tracer:
            tracer.wait_armed(2)
            job.release("init")
            assert_equals_plugin(job.wait(), tracer.wait())


def test_install_keeps_to_destdir_and_prefix_and_uninstall_undoes_it(tmp_path):
    places = f"DESTDIR={tmp_path}/a stage", "PREFIX=/opt/tools"
    make("install", *places)
    prefix = tmp_path / "a stage/opt/tools"
    assert len(files(tmp_path)) == len(files(prefix))
    assert files(prefix) > {
        "share/man/man1/ncclbpf.1",
        "share/bash-completion/completions/ncclbpf",
        "share/doc/ncclbpf/CHANGELOG.md",
        "share/doc/ncclbpf/docs/deploy.md",
        "share/doc/ncclbpf/scripts/deploy/slurm/prolog.sh",
    }
    assert output(prefix / "bin/ncclbpf", "--version") == f"ncclbpf {VERSION}\n"
    unit = (prefix / "lib/systemd/system/ncclbpf.service").read_text()
    assert 'ExecStart="/opt/tools/bin/ncclbpf" serve' in unit
    make("uninstall", *places)
    assert files(tmp_path) == set()


def test_a_build_from_a_git_url_traces_a_job(nccl, tmp_path, monkeypatch):
    clone = tmp_path / "clone"
    output("git", "-c", "safe.directory=*", "clone", "-q", "--depth=1", tool.ROOT.as_uri(), clone)
    # Without the cache that the tests use, and quickly.
    make("install", f"PREFIX={tmp_path}", f"CACHE={tmp_path}/none", "CFLAGS=-O0", folder=clone)
    assert output("git", "status", "--porcelain", cwd=clone) == ""
    output("rm", "-r", clone)
    assert_traces(tmp_path / "bin/ncclbpf", nccl, monkeypatch)


def test_the_deb_installs_traces_a_job_and_leaves_nothing(nccl, monkeypatch):
    with node.boot() as host:
        host.run(f"dpkg --no-triggers --install {built_deb()}")
        assert "no dynamic section" in host.run("readelf -d /usr/bin/ncclbpf")
        assert_traces("/usr/bin/ncclbpf", nccl, monkeypatch, host.prefix)
        paths = host.run("dpkg --listfiles ncclbpf | grep ncclbpf").split()
        host.run("dpkg --no-triggers --remove ncclbpf")
        assert {p for p in paths if not p.startswith("/usr/")} == {UNIT}
        assert host.run(f"ls -d {' '.join(paths)}", status=2) == ""


def test_the_man_page_has_every_command_and_option(installed):
    page = installed / "share/man/man1/ncclbpf.1"
    assert output("groff", "-man", "-ww", "-z", page) == ""
    text = output("groff", "-man", "-Tascii", "-P-cbou", page)
    commands = re.findall(r"^  ([a-z]+)  +[A-Z]", tool.run("--help").stdout, re.MULTILINE)
    assert len(commands) >= 9 and f"ncclbpf {VERSION}" in text
    for command in commands:
        section = "".join(
            re.findall(rf"^   ncclbpf {command} .*?(?=^ {{0,3}}\S)", text, re.M | re.S)
        )
        options = set(re.findall(r"^.{6}(--[a-z-]+)", tool.run(command, "--help").stdout, re.M))
        assert section and all(each in section for each in options - {"--help", "--usage"}), command


def test_the_man_page_explains_every_finding_and_action_and_names_installed_pages(installed):
    page = installed / "share/man/man1/ncclbpf.1"
    text = output("groff", "-man", "-Tascii", "-P-cbou", "-rLL=400n", page)

    def explained(*sections):
        """The entries of those sections that have a sentence, beside or below their name."""
        body = "".join(
            re.search(rf"^{each}\n.*?(?=^\S)", text, re.M | re.S)[0] for each in sections
        )
        return set(re.findall(r"^ {7}([a-z-]+)\s+[A-Z].*\.$", body, re.M))

    assert explained("VERDICTS", "FINDINGS") == finding_kinds()
    assert explained("ACTIONS") == actions()
    pages = re.findall(r"\S+\.md\b", text)
    assert "docs/concepts.md" in pages
    assert [each for each in pages if not (installed / "share/doc/ncclbpf" / each).exists()] == []


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["d"], ["diagnose", "doctor"]),
        (["--v"], ["--version"]),
        (["v"], ["version"]),
        (["help", "d"], ["diagnose", "doctor"]),
        (["help", "counters", "c"], ["check"]),
        (["attach", "-d", "5"], ["5d", "5h", "5m", "5ms", "5s"]),
        (["counters", ""], ["check", "list"]),
        (["attach", "--ex"], ["--exact", "--extra-counters"]),
        (["serve", "--li"], ["--listen"]),
        (["attach", "-e", "coll.calls,proxy.idle-"], ["coll.calls,proxy.idle-rate"]),
        (["list", "--pid", "=", str(os.getpid())], [str(os.getpid())]),
        (["attach", "--", "bas"], ["bash"]),
        (["attach", "-o", ""], []),
        (["report", ""], []),
    ],
    ids=lambda words: " ".join(word for word in words if not word.isdigit()),
)
def test_completion(installed, words, expected):
    script = """
    . "$0/share/bash-completion/completions/ncclbpf"
    COMP_WORDS=(ncclbpf "$@") COMP_CWORD=$#
    _ncclbpf "$0/bin/ncclbpf"
    echo "${COMPREPLY[@]}"
    """
    offered = output("bash", "-c", script, installed, *words).split()
    if expected[:1] in (["bash"], [str(os.getpid())]):  # others may begin in the same way
        offered = set(offered) & set(expected)
    assert sorted(offered) == expected


def test_systemd_accepts_the_unit(installed):
    unit = installed / "lib/systemd/system/ncclbpf.service"
    assert output("systemd-analyze", "verify", "--man=no", "--recursive-errors=no", unit) == ""
    output("systemd-analyze", "security", "--offline=yes", "--threshold=30", unit)


@pytest.mark.parametrize("uprobes", ["multi", "perf"])
def test_serve_traces_a_job_under_the_units_restrictions(nccl, uprobes):
    with node.boot(SYSTEMD) as host:

        def scrape():
            return Metrics(host.run("busybox wget -qO- http://127.0.0.1:9757/metrics", None))

        tool.wait_until(lambda: host.run("systemctl is-system-running", None) == "running\n", "it")
        host.run(f"""
            dpkg --no-triggers --install {built_deb()} && cp {UNIT} /run/units
            printf 'NCCLBPF_OPTIONS=--exact -v\\nNCCLBPF_UPROBES={uprobes}' >/etc/default/ncclbpf
            mkdir /run/units/ncclbpf.service.d && cd /run/units/ncclbpf.service.d
            printf '[Service]\\nStandardOutput=file:{host.shared}/log' >log.conf
            systemctl daemon-reload && systemctl start ncclbpf
        """)
        log = host.shared / "log"
        tool.wait_until(lambda: "serving" in log.read_text(), "serve")
        main = "$(systemctl show --value -p MainPID ncclbpf)"
        status = host.run(f"cat /proc/{main}/status")
        assert "Uid:\t0" not in status and "Seccomp:\t2" in status
        assert "CapEff:\t0000000000280004" in status

        with Job(
            nccl, iters=40, plugin=True, hold=["init", "exit"], prefix=host.prefix, **SOCKET_RING
        ) as job:
            tool.wait_until(lambda: log.read_text().count(": armed ") == 2, "its probes")
            job.release("init")
            job.wait_held("exit")
            tool.wait_until(lambda: scrape().select("proxy_ops_total", rank=1), "the ranks")
            ops = sum(thread.ops for thread in job.finish().plugin)
        tool.wait_until(lambda: scrape().sum("proxy_ops_total") == ops > 0, "the plugin's count")
        host.run("systemctl stop ncclbpf")
        assert host.run("systemctl show --value -p Result ncclbpf") == "success\n"
        assert "cannot" not in log.read_text()
