"""A real Prometheus scrapes two exporters, each of which watches its own ranks of one real job.

The rules are the shipped ones, with every minute made a second.
"""

import contextlib
import json
import re
import subprocess
import urllib.parse

import pytest
import tool
from exporter import Exporter, get
from rig import SOCKET_RING, Job
from score.speed import links
from tracing import cgroup

DEPLOY = tool.ROOT / "scripts/deploy"
# Above others on the machine, so that a job is as healthy as the test makes it.
FAVOURED = ["nice", "-n", "-15"]
LONGEST_FOR = 10


def in_seconds(text):
    return re.sub(r"(\d+) \* 60\b", r"\1", re.sub(r"(\[\d+|for: \d+)m\b", r"\1s", text))


class Prometheus:
    def __init__(self, log):
        def address():
            text = log.read_text()
            return "Server is ready" in text and re.search(r'"Listening on" address=(\S+)', text)

        self.address = tool.wait_until(address, "Prometheus to listen")[1]

    def api(self, path):
        return json.loads(get(f"http://{self.address}/api/v1/{path}"))["data"]

    def query(self, expression):
        """The labels and value of each series."""
        result = self.api(f"query?query={urllib.parse.quote(expression)}")["result"]
        return [(each["metric"], float(each["value"][1])) for each in result]

    def wait_for(self, expression):
        return tool.wait_until(lambda: self.query(expression), expression)

    def fired(self):
        """The labels of every alert that has fired so far."""
        return [m for m, _ in self.query('max_over_time(ALERTS{alertstate="firing"}[1h])')]


@contextlib.contextmanager
def prometheus(folder, exporters, relabelling=""):
    rules = (DEPLOY / "prometheus/ncclbpf.rules.yml").read_text()
    (folder / "ncclbpf.rules.yml").write_text(in_seconds(rules))
    settings = (DEPLOY / "prometheus/prometheus.yml").read_text().replace("30s", "500ms")
    targets = json.dumps([exporter.address for exporter in exporters])
    settings = settings.replace('["127.0.0.1:9757"]', targets) + relabelling
    (folder / "prometheus.yml").write_text(settings)
    command = [
        *FAVOURED,
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
        "--scrape.discovery-reload-interval=100ms",
    ]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stderr=log) as server,
    ):
        try:
            yield Prometheus(folder / "log")
        finally:
            server.kill()


@contextlib.contextmanager
def fleet(folder, nccl, *others, **options):
    """Ranks 0 and 1 are on one node. Rank 2 is on the other, with the `others` processes.

    The first exports the lean set, so every alert is also shown to work on that.
    """
    env = {"SLURM_JOB_ID": "8812"}
    with Job(nccl, ranks=3, prefix=FAVOURED, env=env, **options, **SOCKET_RING) as job:
        job.wait_for(3)
        first, second = (",".join(map(str, p)) for p in (job.pids[:2], [job.pids[2], *others]))
        with (
            Exporter(
                "-p", first, "--metrics=lean", prefix=FAVOURED, env={"NCCLBPF_HOST": "n0"}
            ) as one,
            Exporter("-p", second, prefix=FAVOURED, env={"NCCLBPF_HOST": "n1"}) as other,
            prometheus(folder, [one, other]) as server,
        ):
            yield job, server, other


def test_a_healthy_job_fires_nothing(tmp_path, nccl):
    with fleet(tmp_path, nccl, gap_us=10_000) as (_, server, _):
        # Rules are evaluated twice a second: every alert has had the time that it needs.
        evaluations = "count_over_time(rank:ncclbpf_rank_lag:ratio_rate5m[1h])"
        server.wait_for(f"count({evaluations} > {2 * LONGEST_FOR}) == 3")
        assert server.fired() == []
        assert server.query("count(up == 1)")[0][1] == 2


def test_a_hang_fires_one_alert_for_the_job_and_a_quota_one_for_its_proxy(tmp_path, nccl):
    with (
        cgroup() as (folder, _),
        fleet(tmp_path, nccl, gap_us=10_000, hang=(2, 50)) as (job, server, _),
    ):
        job.wait_stuck()
        quota = "cpu.max" if (folder / "cpu.max").exists() else "cpu.cfs_quota_us"
        (folder / quota).write_text("10000")
        (folder / "cgroup.procs").write_text(str(job.pids[0]))
        server.wait_for('ALERTS{alertname="NcclProxyStarved",alertstate="firing",rank="0"}')
        throttled = server.wait_for("ncclbpf_sched_throttled_seconds_total > 0")
        assert [labels["rank"] for labels, _ in throttled] == ["0"]

        ((alert, _),) = server.wait_for('ALERTS{alertname="NcclJobStuck",alertstate="firing"}')
        assert alert["job_id"] == "8812"
        assert server.query("max(ncclbpf_proxy_stuck_seconds)")[0][1] >= 2
        (active,) = (
            a for a in server.api("alerts")["alerts"] if a["labels"]["severity"] == "critical"
        )
        assert re.fullmatch(
            r"Job 8812 has not moved for [\d.]+s\. Not seen to wait.*: rank 2 on n1\.",
            active["annotations"]["summary"],
        )
        assert "NcclStraggler" not in {alert["alertname"] for alert in server.fired()}


def test_a_slow_link_fires_an_alert_that_names_both_ends(tmp_path, nccl):
    with contextlib.ExitStack() as stack:
        job = stack.enter_context(Job(nccl, **links.RDMA_RING, slow_path=(2, 20)))
        job.wait_for(1)
        exporters = [
            Exporter("-p", pid, "--metrics=lean", prefix=job.on_node(node))
            for node, pid in enumerate(job.pids)
        ]
        server = stack.enter_context(
            prometheus(tmp_path, [stack.enter_context(each) for each in exporters])
        )
        server.wait_for('ALERTS{alertname="NcclSlowLink",alertstate="firing",host="node2"}')
        texts = [alert["annotations"]["summary"] for alert in server.api("alerts")["alerts"]]
    start = "The link from rank 2 on node2 (mlx5_0) to rank 3 on node3 is slower than its peers"
    assert any(text.startswith(start) for text in texts), texts


def test_the_manuals_sharding_gives_a_whole_job_to_one_server(tmp_path, nccl):
    manual = (tool.ROOT / "docs/fleet.md").read_text()
    relabelling = re.search(r"    metric_relabel_configs:\n(.+\n)+", manual)[0]
    with (
        Job(nccl, ranks=2, gap_us=10_000, **SOCKET_RING) as job,
        contextlib.ExitStack() as stack,
    ):
        job.wait_for(3)
        nodes = [stack.enter_context(Exporter("-p", pid, "--metrics=lean")) for pid in job.pids]
        servers = []
        for shard in "01":
            (tmp_path / shard).mkdir()
            own = relabelling.replace("modulus: 8", "modulus: 2").replace(";2", f";{shard}")
            servers.append(stack.enter_context(prometheus(tmp_path / shard, nodes, own)))

        def counts(expression):
            return sorted(len(server.query(expression)) for server in servers)

        tool.wait_until(lambda: counts("ncclbpf_build_info") == [2, 2], "both exporters")
        tool.wait_until(lambda: counts("ncclbpf_rank_launched_total") == [0, 2], "the job's ranks")
        assert counts('{__name__=~"ncclbpf.*",pid!="",job_key=""}') == [0, 0]


@pytest.fixture(scope="module")
def straggling(tmp_path_factory, nccl):
    """Rank 2 is late, which neither exporter can tell alone. A ROCm profiler runs beside it."""
    command = [tool.BUILD / "tests/rocm/70/profiler"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as rocm:
        rocm.stdout.readline()

        def profile(*lines):
            for line in lines:
                print(line, file=rocm.stdin, flush=True)
                rocm.stdout.readline()

        folder = tmp_path_factory.mktemp("prometheus")
        with fleet(folder, nccl, rocm.pid, late_cpu=(2, 50)) as (job, server, exporter):
            profile("info", "bad-config", "config", "device", "sample 1")
            server.wait_for('ALERTS{alertname="NcclStraggler",alertstate="firing"}')
            yield job, server, exporter, profile


def test_a_straggler_on_another_node_fires_its_alert(straggling):
    job, server, exporter, _ = straggling
    (alert,) = (alert for alert in server.fired() if alert["alertname"] == "NcclStraggler")
    assert (alert["rank"], alert["pid"]) == ("2", str(job.pids[2]))
    assert (alert["instance"], alert["job_id"]) == (exporter.address, "8812")
    assert alert["host"] == "n1"
    rules = [rule for group in server.api("rules")["groups"] for rule in group["rules"]]
    assert {rule["health"] for rule in rules} == {"ok"}


def test_every_query_of_the_dashboard_returns_data(straggling):
    _, server, _, profile = straggling
    dashboard = json.loads((DEPLOY / "grafana/ncclbpf.json").read_text())
    queries = [t["expr"] for panel in dashboard["panels"] for t in panel.get("targets", [])]
    assert len(queries) > 20
    for query in queries:
        query = query.replace("$__rate_interval", "5s").replace("$instance", ".*")
        query = query.replace("$job_id", ".*" if "rocm" in query else "8812")

        def has_numbers(query=query):
            profile("sample 1")
            return any(value == value for _, value in server.query(query))  # not NaN

        tool.wait_until(has_numbers, query, 20)
    for variable in dashboard["templating"]["list"][1:]:
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        assert server.api(f"label/{label}/values?match[]={metric}")
