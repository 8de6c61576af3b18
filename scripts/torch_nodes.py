"""The hosts of a PyTorch job: each has a name and an address, on a network that only they reach."""

import subprocess

INTERFACE = "eth0"


def address(node: int) -> str:
    return f"10.77.0.{node + 1}"


class Network:
    """Namespaces for the nodes, and one for the switch between them. They need root."""

    def __init__(self, nodes: int) -> None:
        self._holders: list[subprocess.Popen[bytes]] = []
        try:
            for node in range(nodes):
                self._hold(f"hostname node{node}")
            self._hold("ip link add name switch up type bridge")
            for node in range(nodes):
                self._connect(node)
        except BaseException:
            self.close()
            raise

    def _hold(self, setup: str) -> None:
        """A namespace lasts as long as its holder, which ends when this process does."""
        script = f"ip link set lo up; {setup}; echo; exec cat"
        command = ["unshare", "--net", "--uts", "sh", "-ec", script]
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._holders.append(holder)
        assert holder.stdout and holder.stdout.readline(), "cannot make a network namespace"

    def _configure(self, node: int, *commands: str) -> None:
        batch = "\n".join(commands).encode()
        subprocess.run([*self.enter(node), "ip", "-batch", "-"], input=batch, check=True)

    def _connect(self, node: int) -> None:
        far_end = f"peer name {INTERFACE} netns {self._holders[node].pid}"
        self._configure(-1, f"link add name port{node} up master switch type veth {far_end}")
        self._configure(
            node, f"address add {address(node)}/24 dev {INTERFACE}", f"link set {INTERFACE} up"
        )

    def enter(self, node: int) -> list[str]:
        """A prefix for a command that is to have this node's network and host name."""
        return ["nsenter", "--net", "--uts", f"--target={self._holders[node].pid}"]

    def close(self) -> None:
        while self._holders:
            with self._holders.pop() as holder:
                holder.kill()
