"""Headless Chromium behind the proxy, driven through ChromeDriver's WebDriver API."""

import base64
import json
import os
import shutil
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

from harness import PROXY, Case
from rig import sealed

DRIVER = "http://127.0.0.1:9515"
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --hide-scrollbars --disable-features=HttpsUpgrades"""


class Browser:
    def __init__(self, case: Case, trusted: list[Path], proxy: str = PROXY) -> None:
        store = case.folder / ".pki/nssdb"
        store.mkdir(parents=True)
        sealed.run(["certutil", "-d", f"sql:{store}", "-N", "--empty-password"])
        for path in trusted:
            sealed.run(["certutil", "-d", f"sql:{store}", "-A", "-t", "C,,", "-n", path.stem, "-i", path])
        case.spawn(["chromedriver", "--port=9515"], env={**os.environ, "HOME": str(case.folder)})
        self.session = ""
        sealed.wait_until(lambda: self.call("/status")["ready"])
        flags = [*FLAGS.split(), f"--proxy-server={proxy}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        options = {"goog:chromeOptions": {"binary": shutil.which("chromium"), "args": flags}}
        wanted = {"alwaysMatch": {**options, "goog:loggingPrefs": {"browser": "SEVERE"}}}
        self.session = "/session/" + self.call("/session", {"capabilities": wanted})["sessionId"]

    def call(self, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        try:
            with urllib.request.urlopen(DRIVER + self.session + path, data, timeout=60) as answer:
                return json.load(answer)["value"]
        except urllib.error.HTTPError as error:
            raise OSError(json.load(error)["value"]["message"]) from None

    def visit(self, url: str) -> str:
        """The page's text, or the browser's error."""
        try:
            self.call("/url", {"url": url})
        except OSError as error:
            return str(error)
        return self.text()

    def evaluate(self, expression: str) -> Any:
        return self.call("/execute/sync", {"script": f"return {expression}", "args": []})

    def text(self) -> str:
        return str(self.evaluate("document.body.innerText"))

    def await_text(self, wanted: str) -> None:
        try:
            sealed.wait_until(lambda: wanted in self.text(), 15)
        except TimeoutError:
            raise AssertionError(f"{wanted!r} is not in: {self.text()}") from None

    def _act(self, xpath: str, action: str, body: object) -> None:
        def act() -> bool:
            (element,) = self.call("/element", {"using": "xpath", "value": xpath}).values()
            return self.call(f"/element/{element}/{action}", body) is None

        sealed.wait_until(act, 15)

    def click(self, label: str, within: str = "") -> None:
        self._act(f"{within}//*[self::a or self::button][.='{label}']", "click", {})

    def type(self, text: str) -> None:
        """Into the view's first field. A line break is the Enter key."""
        self._act("//main//input", "value", {"text": text.replace("\n", "\ue007")})

    def screenshot(self, path: Path, width: int = 1150, height: int = 760, scheme: str = "light") -> None:
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        for command, parameters in (("setDeviceMetricsOverride", screen), ("setEmulatedMedia", media)):
            self.call("/goog/cdp/execute", {"cmd": f"Emulation.{command}", "params": parameters})
        path.write_bytes(base64.b64decode(self.call("/screenshot")))
