"""A small Ethernet for the rig: a network namespace for each node, and one for their switch.

Node N has 10.77.0.N+1 on eth0. Nothing connects these namespaces to the machine's own network.
"""

import subprocess
from pathlib import Path

from tool import wait_until

MTU = 9000


def address(node: int) -> str:
    return f"10.77.0.{node + 1}"


def _bucket(mbps: float) -> str:
    """Its queue is long enough to drop nothing."""
    return f"tbf rate {round(1000 * mbps)}kbit burst 20kb limit 16mb"


class Switch:
    """`paths` is for the rig's `networks` option. The namespaces end with the `with` block."""

    def __init__(self, nodes: int) -> None:
        self._holders: list[subprocess.Popen[bytes]] = []
        try:
            self._build(nodes)
        except BaseException:
            self.close()
            raise
        self.paths = [f"/proc/{holder.pid}/ns/net" for holder in self._holders[:-1]]

    def _build(self, nodes: int) -> None:
        ours = Path("/proc/self/ns/net").readlink()
        for _ in range(nodes + 1):
            # cat ends when its input closes, so no namespace outlives this process.
            self._holders.append(subprocess.Popen(["unshare", "-n", "cat"], stdin=subprocess.PIPE))
        links = [Path(f"/proc/{holder.pid}/ns/net") for holder in self._holders]
        wait_until(lambda: all(link.readlink() != ours for link in links), "the namespaces")
        self._run(-1, "ip", f"link add switch mtu {MTU} type bridge", "link set switch up")
        for node in range(nodes):
            far = f"name eth0 mtu {MTU} netns {self._holders[node].pid}"
            self._run(
                -1,
                "ip",
                f"link add port{node} mtu {MTU} type veth peer {far}",
                f"link set port{node} master switch up",
            )
            self._run(
                node,
                "ip",
                "link set lo up",
                f"address add {address(node)}/24 dev eth0",
                "link set eth0 up gso_max_segs 1",
                # A gateway that takes every packet and delivers none.
                "neighbour add 10.77.0.254 lladdr 02:00:00:00:00:fe dev eth0",
                "route add default via 10.77.0.254",
            )

    def _run(self, node: int, program: str, *lines: str) -> None:
        command = ["nsenter", "-n", "-t", str(self._holders[node].pid), program, "-batch", "-"]
        subprocess.run(command, input="\n".join(lines) + "\n", text=True, check=True)

    def block_new_connections(self, node: int) -> None:
        """As a firewall does: the node's own connections work, and none to it can be opened."""
        port = f"dev port{node}"
        syn = "match ip protocol 6 0xff match u8 0x02 0x12 at 33"
        self._run(
            -1,
            "tc",
            f"qdisc add {port} root handle 1: htb",
            f"class add {port} parent 1: classid 1:1 htb rate 1mbit",
            f"qdisc add {port} parent 1:1 pfifo limit 0",
            f"filter add {port} parent 1: protocol ip u32 {syn} flowid 1:1",
        )

    def add_private_interface(self, node: int, name: str, own: str) -> None:
        """One that no other node can reach, as a container engine's bridge is."""
        self._run(
            node,
            "ip",
            f"link add {name} type veth peer name {name}-far",
            f"address add {own}/16 dev {name}",
            f"link set {name}-far up",
            f"link set {name} up",
        )

    def limit_sends(self, node: int, mbps: float) -> None:
        """In the node's own queue, as a slow adapter would."""
        self._run(node, "tc", f"qdisc replace dev eth0 root {_bucket(mbps)}")

    def limit_port(self, node: int, mbps: float) -> None:
        """What the switch passes on to the node. The senders' kernels see nothing of that queue."""
        self._run(-1, "tc", f"qdisc replace dev port{node} root {_bucket(mbps)}")

    def set_port_mtu(self, node: int, mtu: int) -> None:
        """Of the switch's port alone, which then drops larger frames and tells nobody."""
        self._run(-1, "ip", f"link set port{node} mtu {mtu}")

    def close(self) -> None:
        for holder in self._holders:
            holder.communicate()

    def __enter__(self) -> "Switch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
