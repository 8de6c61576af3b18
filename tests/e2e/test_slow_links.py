"""Links that `tc` or the rig's adapters slow to a known rate, under real NCCL."""

import pytest
import tool
from score import answers
from score.speed import links
from tracing import select, total

SECONDS = 4
CASES = {case.name: case for case in links.SLOW}


def bytes_a_second(mbps):
    return mbps * 1e6 / 8


@pytest.mark.parametrize(
    ("name", "mbps", "adapter"),
    [("tcp-ring", links.SOCKET_MBPS, "eth0"), ("ib-path", links.RDMA_MBPS, "mlx5_0")],
)
def test_a_link_at_half_its_peers_rate_is_named_and_makes_no_straggler(root, name, mbps, adapter):
    with links.running(CASES[name]) as job:
        merged, summaries = answers.report(job, SECONDS)
    (finding,) = answers.findings(merged)
    figures = finding["figures"]
    assert (finding["verdict"], finding["hosts"]) == ("slow-link", ["node2", "node3"])
    assert (figures["from"], figures["to"], figures["adapters"]) == (2, 3, [adapter] * 2)
    assert figures["rate"] == pytest.approx(bytes_a_second(mbps / 2), rel=0.25)
    assert figures["peers_rate"] == pytest.approx(bytes_a_second(mbps), rel=0.3)
    assert [link["from"]["rank"] for link in select(merged, "link_rate", slow=True)] == [2]
    # One node has no other link to compare its own with.
    assert not answers.findings(tool.records(summaries))
    assert select(tool.records(summaries), "note", code="link-alone")
    assert not select(merged, "note", code="link-alone")
    assert max(map(len, summaries.splitlines())) < 1024


def test_attach_finds_it_among_the_ranks_of_one_host(root):
    with links.running(CASES["ib-path"]) as job:
        text = tool.run("attach", "-p", job.pid, "-d", SECONDS, "--per-thread").stdout
    words = " ".join(text.split())
    assert words.count("finding: A slow link: from rank 2 ") == 1
    assert "A straggler" not in words
    assert words.index("finding:") < words.index("step.time")
    assert words.count("link.rate") == 1 + len(job.pids)


def test_a_straggler_makes_no_slow_link_and_takes_nothing_from_the_bandwidth(root):
    case = links.Case("late", links.RDMA_RING | dict(late_gpu=(2, 80)))
    with links.running(case) as job:
        merged, _ = answers.report(job, SECONDS)
    (finding,) = answers.findings(merged)
    assert (finding["verdict"], finding["hosts"]) == ("straggler", ["node2"])
    # A ring's bus bandwidth is the rate of its links, less the latency.
    assert 0.7 < total(merged, "coll.busbw") / bytes_a_second(links.RDMA_MBPS) < 1.4
    parts = [total(merged, f"step.{name}") for name in ("compute", "wait", "transfer")]
    assert sum(parts) == pytest.approx(total(merged, "step.time"), rel=0.001)
    assert parts[1] == pytest.approx(80e6, rel=0.3)
