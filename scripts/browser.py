"""Drives Debian's headless Chromium through its DevTools pipe, for the page of --html.

with Browser() as browser:
    browser.open(path, dark=True)
    browser.click(".cell.culprit")
    assert "rank 3" in browser.text(".detail")
"""

import base64
import json
import os
import select
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from tool import Record

TIMEOUT = 120
FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # the tests run as root
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
    "--no-first-run",
    "--disable-extensions",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
KEY_CODES = {"Tab": 9, "Enter": 13, "ArrowLeft": 37, "ArrowRight": 39, "ArrowDown": 40}


class Browser:
    def __init__(self) -> None:
        self._profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        # Chromium reads descriptor 3 and writes 4.
        shell = 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'
        self._process = subprocess.Popen(
            ["sh", "-c", shell, "sh", *FLAGS, f"--user-data-dir={self._profile.name}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self._unread, self._count = b"", 0
        self._events: list[Record] = []
        self._session: Record = {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in "Page", "Runtime", "Network", "Log":
            self.call(f"{domain}.enable")

    def __enter__(self) -> "Browser":
        return self

    def __exit__(self, *exception: object) -> None:
        """It ends when its pipe is closed."""
        try:
            self._process.communicate(timeout=20)
        finally:
            self._process.kill()
            self._profile.cleanup()

    def _receive(self) -> Record:
        assert self._process.stdout
        while b"\0" not in self._unread:
            if not select.select([self._process.stdout], [], [], TIMEOUT)[0]:
                raise TimeoutError("Chromium does not answer")
            if not (more := os.read(self._process.stdout.fileno(), 1 << 20)):
                raise RuntimeError("Chromium has ended or is not installed; run `make setup`")
            self._unread += more
        text, _, self._unread = self._unread.partition(b"\0")
        message: Record = json.loads(text)
        if "method" in message:
            self._events.append(message)
        return message

    def call(self, method: str, **parameters: object) -> Record:
        assert self._process.stdin
        self._count += 1
        request = {"id": self._count, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (reply := self._receive()).get("id") != self._count:
            pass
        if "error" in reply:
            raise RuntimeError(f"{method}: {reply['error']}")
        return dict(reply["result"])

    def _heard(self, method: str) -> list[Record]:
        return [event["params"] for event in self._events if event["method"] == method]

    def open(self, path: Path, dark: bool = False, scripts: bool = True, width: int = 1280) -> None:
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.call("Emulation.setEmulatedMedia", features=[scheme])
        self.call("Emulation.setScriptExecutionDisabled", value=not scripts)
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **screen)
        self._events.clear()
        self.call("Page.navigate", url=path.resolve().as_uri())
        while not self._heard("Page.loadEventFired"):
            self._receive()

    def evaluate(self, expression: str) -> Any:
        """This works where the page's own scripts are blocked too."""
        options = {"returnByValue": True, "awaitPromise": True}
        reply = self.call("Runtime.evaluate", expression=expression, **options)
        if "exceptionDetails" in reply:
            raise RuntimeError(f"{expression}: {reply['result'].get('description')}")
        return reply["result"].get("value")

    def each(self, selector: str, expression: str = "e.innerText") -> list[Any]:
        """The expression for each element `e` that matches."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return list(self.evaluate(f"{found}.map(e => {expression})"))

    def text(self, selector: str) -> str:
        return "\n".join(self.each(selector))

    def click(self, selector: str, at: tuple[float, float] = (0.5, 0.5)) -> None:
        """With the mouse, on the first that matches. `at` is in shares of its width and height."""
        box = self.evaluate(
            f"{{ const e = document.querySelector({json.dumps(selector)});"
            "e.scrollIntoView({block: 'center'}); e.getClientRects()[0].toJSON() }"
        )
        point = {"x": box["x"] + at[0] * box["width"], "y": box["y"] + at[1] * box["height"]}
        for kind in "mousePressed", "mouseReleased":
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **point)

    def press(self, key: str) -> None:
        for kind in "rawKeyDown", "keyUp":
            code = KEY_CODES[key]
            self.call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code)

    def type(self, text: str) -> None:
        self.call("Input.insertText", text=text)

    def screenshot(self, down_to: str = "footer") -> bytes:
        """A PNG of the page, from its top to the end of that element."""
        bottom = self.each(down_to, "e.getBoundingClientRect().bottom + scrollY")[0]
        clip = {"x": 0, "y": 0, "width": self.evaluate("innerWidth"), "height": bottom + 10}
        shot = self.call(
            "Page.captureScreenshot", clip=clip | {"scale": 1}, captureBeyondViewport=True
        )
        return base64.b64decode(shot["data"])

    def requests(self) -> list[str]:
        """The addresses that were asked for since the page was opened, its own among them."""
        sent = self._heard("Network.requestWillBeSent")
        return [url for each in sent if not (url := each["request"]["url"]).startswith("data:")]

    def errors(self) -> list[str]:
        """Exceptions, and what the page's policy has refused."""
        thrown = [str(each["exceptionDetails"]) for each in self._heard("Runtime.exceptionThrown")]
        logged = [each["entry"] for each in self._heard("Log.entryAdded")]
        return thrown + [entry["text"] for entry in logged if entry["level"] == "error"]
