"""usage: page_picture.py FILE.png    Hangs a PyTorch job on the rig, and pictures its page."""

import sys
import tempfile
from pathlib import Path

import tool
from browser import Browser
from score.answers import on_each_node
from torch_rig import Job


def main(picture: Path) -> None:
    with Job(ranks=8, gpus=2) as job:
        job.plant("read", rank=5, warm=20)
        for _ in range(3):  # on a busy machine, a snapshot can run out of time for its stacks
            snapshots = on_each_node(job, "snapshot", "--wait", 5)
            if "No stack" not in tool.run("stacks", "-", input=snapshots).stdout:
                break
        else:
            sys.exit("page_picture: some ranks have no stack; try again on a quieter machine")
    with tempfile.TemporaryDirectory() as folder, Browser() as browser:
        page = Path(folder, "page.html")
        tool.run("diagnose", "--html", page, "-", input=snapshots, status=3)
        browser.open(page)
        picture.write_bytes(browser.screenshot(down_to=".stacks"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
