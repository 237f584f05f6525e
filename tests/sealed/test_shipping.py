"""The container image and the files in deploy/, each with the real tool.

The image's tests run when `BLOOMGATE_IMAGE` names one that `deploy/build-image.sh` made.
"""

import json
import plistlib
import shutil
import socket
import subprocess
import threading
import unittest
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from harness import ADMIN, DEPLOY, IMAGE, PODMAN, Case
from rig import sealed
from rig.loads import ORIGIN_URL, fetch, get, to_proxy


def read(url: str) -> str:
    with urllib.request.urlopen(url, timeout=5) as answer:
        return str(answer.read().decode())


@unittest.skipUnless(IMAGE, "needs BLOOMGATE_IMAGE")
class Image(Case):
    def run_image(self, *options: str) -> str:
        """The "host" network is this private one."""
        locked = "--pull=never --network host --read-only --read-only-tmpfs=false --cap-drop ALL --http-proxy=false"
        limits = "--ulimit nofile=4096:4096 --ulimit nproc=4096:4096 --health-interval disable"
        name = sealed.run([*PODMAN, "run", "-d", *f"{locked} {limits}".split(), *options, IMAGE]).strip()
        self.addCleanup(sealed.run, [*PODMAN, "rm", "-fv", "-t0", name])
        sealed.wait_until(lambda: read(f"{ADMIN}/readyz") and sealed.status("fine.test") == 200)
        return name

    def test_it_is_small_and_serves_as_a_numeric_user_with_nothing_given(self) -> None:
        (image,) = json.loads(sealed.run([*PODMAN, "image", "inspect", IMAGE]))
        self.assertLessEqual(image["Size"], 15_000_000)
        self.assertEqual(image["User"], "65532:65532")
        for options in ([], ["--image-volume", "ignore"]):
            name = self.run_image(*options)
            self.assertEqual(sealed.status("blocked.test"), 403)
            sealed.run([*PODMAN, "healthcheck", "run", name])
            sealed.run([*PODMAN, "stop", name])

    def test_it_filters_reloads_is_scraped_and_drains(self) -> None:
        lists = self.folder / "lists"
        lists.mkdir()
        for version in ("one", "two"):
            (lists / f"{version}.txt").write_text(f"{version}.test\n")
        (lists / "current").symlink_to("one.txt")
        (self.work / "www/feed.txt").write_text("feed.test\n")
        sources = "BLOOMGATE_LISTS=/lists/current,https://www.site.test/files/feed.txt"
        mounts = ["-v", f"{lists}:/lists:ro", "-v", f"{self.work}/root.pem:/etc/ssl/certs/ca-certificates.crt:ro"]
        name = self.run_image("-e", sources, *mounts)
        self.assertEqual(
            [self.curl(f"http://{host}.test/")[-3:] for host in ("one", "two", "feed")], ["403", "200", "403"]
        )

        (lists / "next").symlink_to("two.txt")
        (lists / "next").rename(lists / "current")
        sealed.wait_until(lambda: sealed.status("two.test") == 403)
        (lists / "two.txt").write_text("")  # Polling alone would not accept this.
        sealed.run([*PODMAN, "kill", "--signal", "HUP", name])
        sealed.wait_until(lambda: sealed.status("two.test") == 200)

        scrape = {"job_name": "bloomgate", "scrape_interval": "1s", "static_configs": [{"targets": ["127.0.0.1:3129"]}]}
        (self.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
        self.spawn(["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"], cwd=self.folder)
        query = "http://127.0.0.1:9090/api/v1/query?query=bloomgate_list_hits_total%3E0"
        sealed.wait_until(lambda: '"list":"feed"' in read(query), 60)

        with to_proxy() as sock:
            sock.sendall(get(f"{ORIGIN_URL}/bulk"))
            sock.recv(1, 2)  # A peek, which shows that the download has begun.
            sealed.run([*PODMAN, "kill", "--signal", "TERM", name])
            fetch(sock, b"", sealed.BULK_BYTES)
        self.assertEqual(sealed.run([*PODMAN, "wait", name]), "0\n")


class Files(Case):
    def test_promtool_accepts_the_metrics_and_the_alerts_that_use_them(self) -> None:
        (self.work / "www/feed.txt").write_text("feed.test\n")
        self.start(settings="[[list]]\nurl = 'http://lists.test/files/feed.txt'")
        sealed.wait_until(lambda: sealed.status("feed.test") == 403)
        metrics = read(f"{ADMIN}/metrics")
        sealed.run(["promtool", "check", "metrics"], input=metrics)
        sealed.run(["promtool", "test", "rules", DEPLOY / "prometheus/alerts.test.yaml"])
        used = sealed.run(["grep", "-o", "bloomgate_[a-z_]*", DEPLOY / "prometheus/alerts.yaml"]).split()
        self.assertEqual([name for name in used if f"# TYPE {name} " not in metrics], [])

    def test_systemd_accepts_the_units(self) -> None:
        for unit in (DEPLOY / "systemd").iterdir():
            text = unit.read_text().replace("/usr/local/bin/", "%h/.cargo/bin/")
            (self.folder / unit.name).write_text(text.replace("%h/.cargo/bin/bloomgate", str(sealed.BLOOMGATE)))
        for unit in (DEPLOY / "systemd").iterdir():
            verified = subprocess.run(
                ["systemd-analyze", "verify", self.folder / unit.name], capture_output=True, check=True
            )
            self.assertNotIn(unit.name.encode(), verified.stderr)
        sealed.run(
            ["systemd-analyze", "security", "--offline=true", "--threshold=20", self.folder / "bloomgate.service"]
        )

    def test_a_restart_on_a_held_socket_refuses_nobody(self) -> None:
        self.configure("ads.test\n")
        statuses: list[int] = []
        with socket.create_server(("127.0.0.1", sealed.PROXY_PORT)) as held, ThreadPoolExecutor(1) as pool:
            handover = f'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&{held.fileno()}'
            command: sealed.Command = ["bash", "-c", handover, "-", sealed.BLOOMGATE, "run", "--config", self.config]
            done = threading.Event()

            def keep_asking() -> None:
                while not done.is_set():
                    statuses.append(sealed.status("fine.test", timeout=20))

            asking = pool.submit(keep_asking)
            try:
                for is_last in (False, False, False, True):
                    proxy, wanted = self.spawn(command, pass_fds=[held.fileno()]), len(statuses) + 50
                    sealed.wait_until(lambda wanted=wanted: len(statuses) > wanted or asking.done())  # type: ignore[misc]
                    if not is_last:
                        proxy.terminate()
                        self.assertEqual(proxy.wait(30), 0)
            finally:
                done.set()
            asking.result()
        self.assertEqual(set(statuses), {200})

    def test_the_launch_agent_is_a_property_list(self) -> None:
        self.assertEqual(plistlib.loads((DEPLOY / "launchd/bloomgate.plist").read_bytes())["Label"], "bloomgate")

    @unittest.skipUnless(shutil.which("docker-compose"), "needs docker-compose")
    def test_compose_publishes_on_loopback_alone(self) -> None:
        parsed = json.loads(sealed.run(["docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format", "json"]))
        self.assertEqual({port["host_ip"] for port in parsed["services"]["bloomgate"]["ports"]}, {"127.0.0.1"})

    @unittest.skipUnless(shutil.which("kube-apiserver"), "needs kube-apiserver, kubectl and etcd")
    def test_an_api_server_accepts_the_manifests(self) -> None:
        (self.folder / "tokens").write_text("token,admin,admin,system:masters\n")
        key = self.folder / "accounts.key"
        sealed.run(["openssl", "genrsa", "-out", key, "2048"])
        self.spawn(["etcd", "--data-dir", self.folder / "etcd"])
        options = f"""--etcd-servers=http://127.0.0.1:2379 --cert-dir={self.folder}
            --token-auth-file={self.folder}/tokens --service-account-issuer=https://x.test
            --service-account-key-file={key} --service-account-signing-key-file={key}
            --advertise-address=192.0.2.1 --service-cluster-ip-range=10.0.0.0/24
            --disable-admission-plugins=ServiceAccount"""
        self.spawn(["kube-apiserver", *options.split()])
        kubectl = "kubectl -s https://127.0.0.1:6443 --token token --insecure-skip-tls-verify".split()
        kubectl += ["--cache-dir", str(self.folder)]
        create = [*kubectl, "create", "namespace", "apps"]
        sealed.wait_until(lambda: subprocess.run(create, capture_output=True, check=False).returncode == 0, 60)
        sealed.wait_until(lambda: "default" in sealed.run([*kubectl, "get", "namespaces"]))
        sealed.run([*kubectl, "create", "namespace", "bloomgate", "--save-config"])
        sealed.run([*kubectl, "label", "namespace", "bloomgate", "pod-security.kubernetes.io/warn=restricted"])
        applied = sealed.run(
            [*kubectl, "apply", "--validate=strict", "--warnings-as-errors", "-f", DEPLOY / "kubernetes"]
        )
        self.assertEqual(applied.count(" created"), 9)
        for name, text in json.loads(
            sealed.run([*kubectl, "-n", "bloomgate", "get", "configmap", "bloomgate", "-o", "json"])
        )["data"].items():
            (self.folder / name).write_text(text)
        self.assertEqual(self.bloomgate("validate", env={"HOME": str(self.folder)}), "valid: 1 rule\n")
