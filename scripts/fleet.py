"""Makes the `attach -j` output of thousands of nodes from one real node's, for `report`."""

import json
import re

from tool import Record


class Node:
    """The records of one run, to be printed again as those of any node of a larger job.

    Its largest communicator spans that job. Each of its others stays within the node.
    """

    def __init__(self, records: list[Record]) -> None:
        paces = [record for record in records if record["type"] == "pace"]
        self.world: str = max(paces, key=lambda pace: int(pace["size"]))["comm"]
        self._ranks = sorted(pace["rank"] for pace in paces if pace["comm"] == self.world)
        self.rank_count = len(self._ranks)
        lines = (json.dumps(self._blank(r), separators=(",", ":")) for r in records)
        text = "".join(f"@(prefix)s{line}\n" for line in lines).replace("%", "%%")
        self._template = re.sub(r'"(@\(\w+\)d)"', r"\1", text).replace("@(", "%(")

    def _blank(self, record: Record) -> Record:
        blanks = {"host": "n@(node)d", "run": "@(node)016x"}
        if record.get("comm", self.world) != self.world:
            blanks["comm"] = f"@(node)08x{record['comm'][8:]}"
        elif "comm" in record and record.get("rank") is not None:
            rank = f"@(rank{self._ranks.index(record['rank'])})d"
            blanks |= {"rank": rank, "size": "@(size)d", "nodes": "@(nodes)d"}
        return {key: blanks.get(key, value) for key, value in record.items()}

    def text(self, node: int, nodes: int) -> str:
        """As pdsh passes it on."""
        ranks = {f"rank{i}": node * self.rank_count + i for i in range(self.rank_count)}
        job = {"nodes": nodes, "size": nodes * self.rank_count}
        return self._template % {"prefix": f"n{node}: ", "node": node, **job, **ranks}
