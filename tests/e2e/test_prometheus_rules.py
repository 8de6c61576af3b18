"""The shipped rules, at their real thresholds, on series that promtool makes up."""

import json
import re
import subprocess

import pytest
import tool

FOLDER = tool.ROOT / "scripts/deploy/prometheus"
MINUTES = 30


def series(name, labels, values):
    text = ",".join(f'{key}="{value}"' for key, value in labels.items())
    return {"series": f"ncclbpf_{name}{{{text}}}", "values": values}


def growing(labels, **rates):
    """Counters that grow by so much a second."""
    return [series(f"{n}_total", labels, f"0+{60 * r:.4f}x{MINUTES}") for n, r in rates.items()]


def process(number, host=None, job="7"):
    return {"instance": f"n{number if host is None else host}", "pid": number, "job_id": job}


def rank(number, inside=0.8, elsewhere=0, tree=False, host=None, nodes=4, **changes):
    labels = process(number, host) | {"comm": "c", "rank": number}
    observable = changes.pop("observable", 1)
    rates = {
        "rank_samples": 10,
        "rank_sampled_seconds": 1,
        "rank_launched": 5,
        "rank_inside_seconds": inside,
        "rank_inside_not_ring_seconds": inside if tree else 0,
        "rank_elsewhere_seconds": elsewhere,
    }
    return [
        *growing(labels, **rates | changes),
        series("rank_observable", labels, f"{observable}x{MINUTES}"),
        series("comm_nodes", labels, f"{nodes}x{MINUTES}"),
    ]


def ranks(*numbers, **options):
    return [each for number in numbers for each in rank(number, **options)]


def stuck(number, **options):
    return [series("proxy_stuck_seconds", process(number, **options), f"0+60x{MINUTES}")]


def proxy(runnable, timeslices=100, throttled=0):
    return growing(
        process(0) | {"rank": 0},
        sched_accounted_seconds=1,
        sched_runnable_seconds=runnable,
        sched_timeslices=timeslices,
        sched_throttled_seconds=throttled,
    )


def check(tmp_path, inputs, *expectations, alerts=()):
    """Each expectation is a minute, an expression, and its values by their labels."""
    tests = [
        {
            "eval_time": f"{minute}m",
            "expr": expression,
            "exp_samples": [{"labels": labels, "value": value} for labels, value in wanted.items()],
        }
        for minute, expression, wanted in expectations
    ]
    case = {"interval": "1m", "input_series": inputs, "promql_expr_test": tests}
    case["alert_rule_test"] = alerts
    path = tmp_path / "test.yml"
    path.write_text(json.dumps({"rule_files": [f"{FOLDER}/ncclbpf.rules.yml"], "tests": [case]}))
    done = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def firing(minute, *alerts):
    expression = 'count by (alertname, rank) (ALERTS{alertstate="firing"})'
    return minute, expression, {f"{{{alert}}}": 1 for alert in alerts}


def test_promtool_accepts_the_configuration_and_the_rules():
    subprocess.run(["promtool", "check", "config", FOLDER / "prometheus.yml"], check=True)


@pytest.mark.parametrize(
    ("inputs", "late"),
    [
        pytest.param(ranks(0, 1, 2, 3), [], id="even"),
        pytest.param(ranks(0, 1, 3) + rank(2, 0.1), [2], id="one-late"),
        pytest.param(rank(0, 0.4) + rank(1, 0.1), [1], id="of-two"),
        pytest.param(ranks(0, 1) + ranks(2, 3, inside=0.3, host=2), [2, 3], id="half"),
        pytest.param(ranks(0, 1, 3) + rank(2, 0.45), [], id="not-half-as-long"),
        pytest.param(ranks(0, 1, 3, inside=0.2) + rank(2, 0), [], id="small-loss"),
        pytest.param(ranks(0, 1, 3) + rank(2, 0.1, elsewhere=0.6), [], id="waits-elsewhere"),
        pytest.param(ranks(0, 1, 3) + rank(2, 0, observable=0), [], id="no-sends"),
        pytest.param(ranks(0, 1, 3) + rank(2, 0.3, rank_samples=0.08), [], id="few-samples"),
        pytest.param(ranks(0, 1, 3) + rank(2, 0.1, rank_launched=1000), [], id="tiny-delays"),
        pytest.param(ranks(0, 1, 3) + rank(2, 0, rank_launched=0), [], id="hung"),
        pytest.param(ranks(0, 1, 3, tree=True) + rank(2, 0.1, tree=True), [2], id="tree"),
        pytest.param(ranks(0, 1, tree=True) + rank(2, 0.1, tree=True), [], id="tree-node-unseen"),
        pytest.param(
            ranks(0, 1, tree=True) + ranks(2, 3, inside=0.1, tree=True), [], id="tree-two-late"
        ),
    ],
)
def test_stragglers(tmp_path, inputs, late):
    alerts = [f'alertname="NcclStraggler",rank="{number}"' for number in late]
    check(tmp_path, inputs, firing(4), firing(12, *alerts))


def link(number, busy, peer=None, alone=None, steps=100, unready=0):
    """A rank's sends, by default to the next of a ring of four, and how long that holds them up."""
    peer = (number + 1) % 4 if peer is None else peer
    shared = {"comm": "c", "traffic": "collective", "adapter": "mlx5_0"}
    sender = process(number) | shared | {"rank": number, "peer": peer, "direction": "send"}
    receiver = process(peer) | shared | {"rank": peer, "peer": number, "direction": "recv"}
    return [
        *growing(
            sender,
            link_busy_seconds=busy,
            link_busy_alone_seconds=alone or busy,
            link_fifo_steps=steps,
        ),
        *growing(receiver, link_unready_seconds=unready) * bool(unready),
    ]


def named_ranks():
    names = [process(n) | {"host": f"gpu-{n}", "rank": n, "global_rank": 100 + n} for n in range(4)]
    return ranks(0, 1, 2, 3) + [series("process_info", each, f"1x{MINUTES}") for each in names]


def ring(third, others=0.4):
    return named_ranks() + link(0, others) + link(1, others) + link(3, others) + third


@pytest.mark.parametrize(
    ("inputs", "slow"),
    [
        pytest.param(ring(link(2, 0.45)), [], id="even"),
        pytest.param(ring(link(2, 0.8)), [2], id="half-rate"),
        pytest.param(ring(link(2, 0.8, steps=200)), [], id="twice-the-data"),
        pytest.param(ring(link(2, 0.8, alone=0.4)), [], id="shares-its-adapter"),
        pytest.param(ring(link(2, 0.8, unready=0.4)), [], id="late-receiver"),
        pytest.param(ring(link(2, 0.02), others=0.01), [], id="holds-nothing-up"),
        pytest.param(ring(link(2, 0.8, steps=0)), [], id="stuck"),
        pytest.param(
            named_ranks() + link(0, 0.4) + link(1, 0.4, 0) + link(2, 0.8, 3) + link(0, 0.8, 3),
            [],
            id="two-send-to-one",
        ),
    ],
)
def test_slow_links(tmp_path, inputs, slow):
    alerts = [f'alertname="NcclSlowLink",rank="{number}"' for number in slow]
    check(tmp_path, inputs, firing(4), firing(12, *alerts))


@pytest.mark.parametrize("job", ["7", ""])
def test_a_job_under_an_older_exporter_is_stuck_after_two_minutes_and_alerts_once(tmp_path, job):
    inputs = stuck(0, job=job, host=0) + stuck(1, job=job, host=1 if job else 0)
    check(tmp_path, inputs, firing(1), firing(2, 'alertname="NcclJobStuck"'))


def standing(number, waiting, still=f"0+60x{MINUTES}"):
    """A rank of a job whose pods each have an id of their own."""
    labels = process(number, job=f"pod-{number}") | {"job_key": "ml/a1"}
    names = {"host": f"gpu-{number}", "global_rank": 100 + number}
    return [
        series("process_info", labels | names, f"1x{MINUTES}"),
        series("process_still_seconds", labels, still),
        series("process_waiting", labels, f"{int(waiting)}x{MINUTES}"),
        series("following", {"instance": labels["instance"]}, f"1x{MINUTES}"),
        *stuck(number, job=f"pod-{number}") * waiting,
    ]


@pytest.mark.parametrize(
    ("waits", "names"),
    [
        ([1, 0, 1], "Not seen to wait, so perhaps waited for: rank 101 on gpu-1."),
        ([1], "All its ranks wait, such as rank 100 on gpu-0."),
    ],
)
def test_a_stuck_job_of_many_pods_alerts_once_and_names_a_rank(tmp_path, waits, names):
    inputs = [each for number, waiting in enumerate(waits) for each in standing(number, waiting)]
    rules = (FOLDER / "ncclbpf.rules.yml").read_text()
    alert = {
        "exp_labels": {"job_id": "ml/a1", "job_key": "ml/a1", "severity": "critical"},
        "exp_annotations": {
            "summary": f"Job ml/a1 has not moved for 2m 0s. {names}",
            "description": re.search(r'"(`ncclbpf diagnose` names.*)"', rules)[1],
        },
    }
    alerts = [{"eval_time": "2m", "alertname": "NcclJobStuck", "exp_alerts": [alert]}]
    check(tmp_path, inputs, firing(1), alerts=alerts)


def test_a_job_in_which_nobody_waits_is_not_stuck(tmp_path):
    check(tmp_path, standing(0, False) + standing(1, False), firing(20))


def test_a_process_that_is_late_in_two_communicators_alerts_once_by_its_name(tmp_path):
    first = ranks(0, 1, 3) + rank(2, 0.1)
    second = [each | {"series": each["series"].replace('comm="c"', 'comm="d"')} for each in first]
    late = 'count by (host, global_rank) (ALERTS{alertstate="firing"})'
    inputs = first + second + standing(2, False, still=f"0x{MINUTES}")
    check(tmp_path, inputs, (12, late, {'{host="gpu-2",global_rank="102"}': 1}))


def test_a_waiting_receive_in_a_process_that_goes_on_is_not_stuck(tmp_path):
    check(tmp_path, stuck(0) + rank(0), firing(20))


@pytest.mark.parametrize(
    ("inputs", "starved"),
    [
        (proxy(0.2), False),
        (proxy(0.3), True),
        (proxy(0.5, timeslices=50_000), False),
        (proxy(0.2, throttled=0.18), True),
    ],
    ids=["a-little", "contention", "yielding", "quota"],
)
def test_starvation(tmp_path, inputs, starved):
    check(tmp_path, inputs, firing(12, *['alertname="NcclProxyStarved",rank="0"'] * starved))


@pytest.mark.parametrize(
    ("alert", "inputs"),
    [
        ("NcclbpfLosingEvents", growing(process(0), lost_events=1)),
        ("NcclbpfSamplerBlocked", [series("sampler_blocked_seconds", process(0), "0 0 60+60x20")]),
        ("NcclbpfNotFollowing", [series("following", {"instance": "n0"}, "0.5x20")]),
        ("NcclbpfNotRecording", [series("unwritten_files", {"instance": "n0"}, "1x20")]),
        ("NcclbpfSeriesLeftOut", growing({"group": "peers"}, left_out=1)),
        ("NcclbpfNotProbing", growing(process(0), traced_seconds=1, covered_seconds=0)),
        ("NcclMismatch", [series("coll_mismatches_total", {"op": "AllReduce"}, "_ _ _ 1x20")]),
        ("RocmProfilerFailing", growing({"function": "sample"}, rocm_empty_samples=1)),
        (
            "RocmProfilerFailing",
            [series("rocm_failures_total", {"function": "create_counter_config"}, "1x20")],
        ),
        (
            "NcclbpfDown",
            [
                series("build_info", {"instance": "n0"}, "1 1 stale"),
                {"series": 'up{instance="n0"}', "values": "1 1 0x20"},
                {"series": 'up{instance="other-exporter"}', "values": "0x22"},
            ],
        ),
    ],
)
def test_the_other_alerts(tmp_path, alert, inputs):
    check(tmp_path, inputs, firing(2), firing(15, f'alertname="{alert}"'))


def test_rates_are_corrected_for_coverage_and_for_unknown_sizes(tmp_path):
    inputs = growing(process(0), traced_seconds=1, covered_seconds=0.125)
    inputs += growing(process(1), traced_seconds=1, covered_seconds=1)
    for number in 0, 1:
        seen = {"coll_calls": 10, "net_ops": 40, "net_sized_ops": 20, "net_bytes": 2000}
        inputs += growing(process(number) | {"rank": number}, **seen)

    def rates(name, first, second):
        expression = f"round(sum by (rank) (rank:ncclbpf_{name}:rate5m))"
        return 10, expression, {'{rank="0"}': first, '{rank="1"}': second}

    check(tmp_path, inputs, rates("coll_calls", 80, 10), rates("net_bytes", 32_000, 4000))


def test_the_manual_lists_exactly_the_rules():
    rules = re.findall(r"- (?:record|alert): (\S+)", (FOLDER / "ncclbpf.rules.yml").read_text())
    page = (tool.ROOT / "docs/metrics.md").read_text().partition("## Rules")[2]
    cells = re.findall(r"^\| (.*?) \|", page, re.MULTILINE)
    assert sorted(rules) == sorted(re.findall(r"`(\S+?)`", " ".join(cells)))
