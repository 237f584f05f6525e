"""A school and an egress gateway, with published lists, changed only as Kubernetes changes a ConfigMap."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from urllib.parse import urlsplit

from harness import CORPUS, Case
from rig import sealed

PUPIL, TEACHER, CANDIDATE, STRANGER = SCHOOL_DEVICES = ("127.0.1.5", "127.0.2.5", "127.0.3.5", "127.0.9.5")
BILLING, BUILDS, OTHER_POD = SERVICES = ("127.0.1.5", "127.0.2.5", "127.0.9.5")

SCHOOL = """
[[list]]
name = "ut1"
path = "ut1"
categories = ["games", "publicite"]

[[list]]
path = "staff-ok.txt"
action = "allow"

[[list]]
path = "exam-ok.txt"
action = "allow"

[[group]]
name = "pupils"
clients = ["127.0.1.0/24"]
lists = ["ut1/games"]

[[group]]
name = "staff"
clients = ["127.0.2.0/24"]
lists = ["ut1", "staff-ok"]

[[group]]
name = "exam"
clients = ["127.0.3.0/24"]
default = "block"
lists = ["exam-ok"]
"""

EGRESS = """
default = "block"
enforce = {enforce}

[[list]]
path = "threats.txt"

[[list]]
path = "billing.txt"
action = "allow"

[[list]]
path = "builds.txt"
action = "allow"

[[group]]
name = "billing"
clients = ["127.0.1.0/24"]
lists = ["threats", "billing"]

[[group]]
name = "builds"
clients = ["127.0.2.0/24"]
lists = ["threats", "builds"]
"""


class Mounted(Case):
    """The config and the lists are links into `..data`, which is a link to the current version."""

    def setUp(self) -> None:
        super().setUp()
        self.volume = self.folder / "volume"
        self.volume.mkdir()
        self.config = self.volume / "bloomgate.toml"
        self.files: dict[str, str] = {}

    def with_state_folder(self, settings: str) -> str:
        return f"state_dir = '{self.folder}/state'\n{settings}"

    def swap(self, changes: dict[str, str]) -> None:
        """In the kubelet's order: write a whole version, turn `..data`, link new names, remove the old version."""
        self.files |= changes
        version = Path(tempfile.mkdtemp(prefix="..", dir=self.volume))
        for name, text in self.files.items():
            (version / name).parent.mkdir(parents=True, exist_ok=True)
            (version / name).write_text(text)
        data = self.volume / "..data"
        old_version = data.resolve() if data.exists() else None
        (self.volume / "..data_tmp").symlink_to(version.name)
        os.replace(self.volume / "..data_tmp", data)
        for name in os.listdir(version):
            if not (self.volume / name).is_symlink():
                (self.volume / name).symlink_to(f"..data/{name}")
        if old_version:
            shutil.rmtree(old_version)

    def statuses(self, client: str, url: str) -> list[str]:
        """Of CONNECT and of the request. The origin's certificate is for *.site.test alone."""
        return self.curl("--interface", client, "--insecure", "-o", os.devnull, url).split()

    def reaches(self, client: str, url: str) -> bool:
        statuses = self.statuses(client, url)
        self.assertTrue(statuses[1] == "200" or "403" in statuses, f"{url} gave {client} {statuses}")
        return statuses[1] == "200"

    def is_refused(self, client: str, url: str) -> bool:
        """For waiting on a denial, which cuts a tunnel that is open as it comes into force."""
        return "403" in self.statuses(client, url)

    def check_allows(self, client: str, url: str) -> bool:
        command: list[str | Path] = [
            sealed.BLOOMGATE,
            "check",
            "--config",
            self.config,
            "--client",
            client,
            "--json",
            url,
        ]
        checked = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertTrue(checked.stdout, checked.stderr)
        is_allowed: bool = json.loads(checked.stdout)["verdict"] == "allow"
        self.assertEqual(checked.returncode, 0 if is_allowed else 1)
        return is_allowed

    def assert_access(self, clients: tuple[str, ...], expected: dict[str, set[str]]) -> None:
        """Exactly these clients reach each URL, and `check` says the same."""
        for url, admitted in expected.items():
            self.assertEqual({client for client in clients if self.reaches(client, url)}, admitted, url)
            self.assertEqual({client for client in clients if self.check_allows(client, url)}, admitted, f"check {url}")


@unittest.skipUnless(CORPUS, "needs the corpus")
class School(Mounted):
    def setUp(self) -> None:
        super().setUp()
        ut1 = Path(CORPUS) / "squidguard/blacklists"
        names = [f"{category}/{kind}" for category in ("games", "publicite") for kind in ("domains", "urls")]
        published = {f"ut1/{name}": (ut1 / name).read_text() for name in names}
        games = [name for name in published["ut1/games/domains"].split() if name.endswith(".com")]
        adverts = [name for name in published["ut1/publicite/domains"].split() if name.endswith(".com")]
        self.game, self.staff_game, self.advert = games[1000], games[2000], adverts[1000]
        own = {"staff-ok.txt": f"{self.staff_game}\n", "exam-ok.txt": "exam.site.test\n"}
        self.swap({"bloomgate.toml": self.with_state_folder(SCHOOL), **published, **own})
        self.launch()

    def who_reaches(self, url: str) -> set[str]:
        return {client for client in SCHOOL_DEVICES if self.reaches(client, url)}

    def test_each_device_gets_its_own_lists_and_a_swap_changes_only_those(self) -> None:
        self.assert_access(
            SCHOOL_DEVICES,
            {
                "https://news.site.test/": {PUPIL, TEACHER, STRANGER},
                "https://exam.site.test/": set(SCHOOL_DEVICES),
                f"http://{self.game}/": set(),
                f"https://www.{self.game}/": set(),
                f"http://{self.staff_game}/": {TEACHER},
                f"https://{self.staff_game}/": {TEACHER},
                f"https://{self.advert}/": {PUPIL},
            },
        )

        self.swap({"staff-ok.txt": f"{self.game}\n"})
        sealed.wait_until(lambda: self.reaches(TEACHER, f"https://{self.game}/"), 10)
        self.assert_access(SCHOOL_DEVICES, {f"https://{self.game}/": {TEACHER}, f"https://{self.staff_game}/": set()})

        # The exam is over, and its room becomes a classroom.
        classroom = SCHOOL.replace('default = "block"\nlists = ["exam-ok"]', 'lists = ["ut1/games"]')
        self.swap({"bloomgate.toml": self.with_state_folder(classroom)})
        sealed.wait_until(lambda: self.reaches(CANDIDATE, "https://news.site.test/"), 10)
        self.assert_access(
            SCHOOL_DEVICES, {f"https://{self.game}/": {TEACHER}, f"https://{self.advert}/": {PUPIL, CANDIDATE}}
        )

    def test_only_a_rule_that_names_the_exam_room_opens_it_and_that_expires(self) -> None:
        game, atlas = f"https://{self.game}/", "https://atlas.site.test/"
        self.bloomgate("allow", self.game)
        self.assert_access(SCHOOL_DEVICES, {game: {PUPIL, TEACHER, STRANGER}})

        self.bloomgate("allow", self.advert, "--group", "exam")
        self.assert_access(SCHOOL_DEVICES, {f"https://{self.advert}/": {PUPIL, CANDIDATE}})

        self.bloomgate("allow", "atlas.site.test", "--group", "exam", "--for", "5s")
        self.assertTrue(self.reaches(CANDIDATE, atlas))
        self.assertTrue(self.check_allows(CANDIDATE, atlas))
        sealed.wait_until(lambda: self.is_refused(CANDIDATE, atlas), 10)
        self.assert_access(SCHOOL_DEVICES, {atlas: {PUPIL, TEACHER, STRANGER}})

    def test_only_a_pause_that_names_the_exam_room_opens_it_and_that_ends(self) -> None:
        game = f"https://{self.game}/"
        self.bloomgate("pause", "5m")
        self.assertEqual(self.who_reaches(game), {PUPIL, TEACHER, STRANGER})
        self.bloomgate("pause", "0")

        self.bloomgate("pause", "4s", "--group", "exam")
        self.assertEqual(self.who_reaches(game), {CANDIDATE})
        sealed.wait_until(lambda: self.is_refused(CANDIDATE, game), 10)


@unittest.skipUnless(CORPUS, "needs the corpus")
class Egress(Mounted):
    def test_a_trial_run_drafts_lists_that_admit_each_service_to_its_own_hosts_and_ports(self) -> None:
        feed = (Path(CORPUS) / "urls/urlhaus-2022.txt").read_text()
        payload = urlsplit(next(url for url in feed.split() if url.startswith("https://raw.githubusercontent.com/")))
        hub, threat = payload.hostname, f"http://{payload.hostname}{payload.path}"
        needs = {
            "https://pay.site.test/": {BILLING},
            "https://ledger.site.test:8443/": {BILLING},
            "https://logs.site.test/": {BILLING, BUILDS},
            "https://packages.site.test/": {BUILDS},
            f"http://{hub}/acme/tools/main/install.sh": {BUILDS},
        }
        trial = self.with_state_folder(EGRESS.format(enforce="false"))
        self.swap({"bloomgate.toml": trial, "threats.txt": feed, "billing.txt": "", "builds.txt": ""})
        log, drafts = self.folder / "access.log", self.folder / "drafts"
        with log.open("wb") as output:
            self.launch(stdout=output)

        traffic = [(client, url) for url, clients in needs.items() for client in clients]
        traffic += [(BUILDS, threat), (OTHER_POD, "https://stray.site.test/")]
        for client, url in traffic:
            self.assertTrue(self.reaches(client, url), (client, url))
        sealed.wait_until(lambda: log.read_text().count("would-block") == len(traffic), 10)
        sealed.run([sealed.BLOOMGATE, "draft-allow-list", "--out", drafts, log])
        self.assertEqual(sorted(os.listdir(drafts)), ["billing.txt", "builds.txt", "no-group.txt"])
        self.assertIn("stray.site.test", (drafts / "no-group.txt").read_text())

        drafted = {name: (drafts / name).read_text() for name in ("billing.txt", "builds.txt")}
        self.swap({"bloomgate.toml": self.with_state_folder(EGRESS.format(enforce="true")), **drafted})

        def is_enforced() -> bool:
            is_closed = self.is_refused(OTHER_POD, "https://stray.site.test/")
            # The config and its lists come into force together, so a service never meets a denial on the way.
            self.assertTrue(self.reaches(BILLING, "https://pay.site.test/"))
            return is_closed

        sealed.wait_until(is_enforced, 10)
        never_seen = [
            "https://pay.site.test:8443/",
            "http://pay.site.test/",
            "https://ledger.site.test/",
            "https://eu.pay.site.test/",
            "https://stray.site.test/",
            f"http://{hub}:8080/acme/tools/main/install.sh",
        ]
        self.assert_access(SERVICES, needs | {url: set() for url in [*never_seen, threat]})
        self.assertIn("threats", self.curl("--interface", BUILDS, threat), "the feed blocks it, and not the default")

        self.swap({"billing.txt": ""})
        sealed.wait_until(lambda: self.is_refused(BILLING, "https://pay.site.test/"), 10)
        self.assert_access(SERVICES, {url: clients - {BILLING} for url, clients in needs.items()})
