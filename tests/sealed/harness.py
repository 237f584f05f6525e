"""What the sealed tests share."""

import os
import re
import resource
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

from rig import sealed
from rig.sealed import BLOOMGATE, Command

PROJECT = Path(__file__).absolute().parents[2]
DEPLOY = PROJECT / "deploy"
IMAGE = os.environ.get("BLOOMGATE_IMAGE", "")
PODMAN = ["podman", "--runtime", "runc", "--cgroup-manager", "cgroupfs", "--events-backend", "none"]
PROXY = f"http://127.0.0.1:{sealed.PROXY_PORT}"
ADMIN = f"http://127.0.0.1:{sealed.ADMIN_PORT}"
CORPUS = os.environ.get("BLOOMGATE_CORPUS", "")
RELOAD_OUTCOME = re.compile("reloaded; |the reload left something out of force: ")


def enter() -> None:
    os.environ["RIG_WORK"] = str(sealed.seal())
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class Case(unittest.TestCase):
    """Each test has its own folder. What it starts is stopped when it ends."""

    def setUp(self) -> None:
        self.work = Path(os.environ["RIG_WORK"])
        self.folder = Path(tempfile.mkdtemp(dir=self.work))
        self.folder.chmod(0o777)
        self.config = self.folder / "bloomgate.toml"

    def spawn(self, command: Command, **options: Any) -> sealed.Process:
        process = sealed.spawn(command, **options)
        self.addCleanup(sealed.stop, process)
        return process

    def configure(self, rules: str, settings: str = "") -> None:
        (self.folder / "ads.txt").write_text(rules)
        self.config.write_text(f"state_dir = 'state'\n{settings}\n[[list]]\npath = 'ads.txt'\n")

    def start(self, rules: str = "ads.test\n", settings: str = "") -> sealed.Process:
        self.configure(rules, settings)
        if "[inspect]" in settings:
            self.bloomgate("ca", "init")
        return self.launch()

    def launch(self, program: Path = BLOOMGATE, **options: Any) -> sealed.Process:
        """Runs the proxy with the config as it stands."""
        with (self.folder / "messages").open("wb") as messages:
            self.proxy = self.spawn([program, "run", "--config", self.config], stderr=messages, **options)
        sealed.wait_until(lambda: "try: curl" in self.messages())
        return self.proxy

    def messages(self) -> str:
        return (self.folder / "messages").read_text()

    def reload(self) -> None:
        before = len(RELOAD_OUTCOME.findall(self.messages()))
        self.proxy.send_signal(signal.SIGHUP)
        sealed.wait_until(lambda: len(RELOAD_OUTCOME.findall(self.messages())) > before)

    def held_back(self) -> list[str]:
        """The labels of each `bloomgate_held_back` sample."""
        return re.findall(r"(?m)^bloomgate_held_back\{(.*)\} 1$", sealed.run(["curl", "-sf", f"{ADMIN}/metrics"]))

    def bloomgate(self, *words: str, **options: Any) -> str:
        return sealed.run([BLOOMGATE, *words, "--config", self.config], **options)

    def curl(self, *words: str | Path, trusted: Path | None = None) -> str:
        """The body, then the status of CONNECT and of the request."""
        trust: Command = ["--cacert", trusted or self.work / "root.pem"]
        command = ["curl", "-sm20", "-x", PROXY, *trust, "-w", " %{http_connect} %{http_code}", *words]
        return subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False).stdout
