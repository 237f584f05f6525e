"""Programs that know of no proxy, in a pod and behind a router."""

import json
import os
import re
import shutil
import socket
import textwrap
import unittest
from pathlib import Path

from harness import DEPLOY, IMAGE, PODMAN, Case
from hosts import APP_USER, OTHER_SITE, PROXY_USER, SITE, SITE_V6, Host, as_user, program_for_anyone
from rig import sealed

LISTENER = "guard.allow_ports = [22]\n[[listener]]\naddress = '[::]:3130'\nkind = 'transparent'"
NODE = "fetch(process.argv[1]).then(answer => process.exit(answer.ok ? 0 : 1), () => process.exit(1))"
JAVA = """class Get { public static void main(String[] arguments) throws Exception {
  new java.net.URL(arguments[0]).openStream().read(); } }"""
CHROMIUM = """chromium --headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --disable-features=HttpsUpgrades --ignore-certificate-errors --dump-dom"""
DATAGRAM = f"exec 3<>/dev/udp/{SITE}/443; echo one >&3; sleep 0.2; echo two >&3"


class Captured(Case):
    def setUp(self) -> None:
        super().setUp()
        self.program, self.root = program_for_anyone(self), self.work / "root.pem"
        self.gateway = self.client = Host(self)
        self.gateway.join_internet()

    def serve(self, rules: str = "no.site.test\n", settings: str = "") -> None:
        self.configure(rules, f"log = {{ access = 'all', file = 'access.log' }}\n{settings}\n{LISTENER}")
        command: sealed.Command = [*self.gateway.enter, *as_user(PROXY_USER), self.program, "run", "-c", self.config]
        with (self.folder / "messages").open("wb") as messages:
            self.proxy = self.spawn(command, stderr=messages)
        sealed.wait_until(lambda: "try: curl" in self.messages())

    def capture(self, *words: str | int) -> str:
        return self.gateway.run(self.program, "capture", *words)

    def become_router(self) -> None:
        self.client = Host(self)
        self.gateway.route_for(self.client)
        self.capture("--interface", "lan")

    def where(self, url: str, *options: str) -> str:
        return self.client.attempt("curl", "-sfm10", "--cacert", self.root, *options, f"{url}/where")

    def assert_everyday_programs_are_filtered(self) -> None:
        (self.folder / "Get.java").write_text(JAVA)
        store = "-importcert -noprompt -keystore roots -storepass changeit -file".split()
        sealed.run(["keytool", *store, self.root], cwd=self.folder)
        java = "java -Djavax.net.ssl.trustStore=roots -Djavax.net.ssl.trustStorePassword=changeit Get.java".split()
        node = ["env", f"NODE_EXTRA_CA_CERTS={self.root}", "node", "-e", NODE]
        for scheme in ("http", "https"):
            for program in (["curl", "-sfo/dev/null", "--cacert", str(self.root)], node, java):
                outcomes = [self.client.attempt(*program, f"{scheme}://{name}.site.test/") for name in ("yes", "no")]
                self.assertEqual([outcome[:4] for outcome in outcomes], ["", "exit"], (program, scheme))
            self.assertEqual(self.where(f"{scheme}://v6.site.test", "-6"), SITE_V6)
        self.assertIn(SITE, self.client.attempt(*CHROMIUM.split(), "https://yes.site.test/where"))
        self.assertIn("Blocked", self.client.attempt(*CHROMIUM.split(), "http://no.site.test/"))
        self.assertNotIn(SITE, self.client.attempt(*CHROMIUM.split(), "https://no.site.test/where"))

    def assert_git_over_ssh_is_judged_by_address(self) -> None:
        for key in ("host", "user"):
            sealed.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", self.folder / key])
        shutil.chown(self.folder / "user", APP_USER)
        sealed.run(["git", "init", "-q", "--bare", self.folder / "repository"])
        Path("/run/sshd").mkdir(exist_ok=True)
        options = f"-oAuthorizedKeysFile={self.folder}/user.pub -oStrictModes=no -oPidFile=none -oUsePAM=yes"
        self.spawn(["/usr/sbin/sshd", "-D", "-f", "/dev/null", "-h", self.folder / "host", *options.split()])
        sealed.wait_until(lambda: socket.create_connection((SITE, 22)).close() is None)  # type: ignore[func-returns-value]
        (self.folder / "passwd").write_text(f"app:x:{APP_USER}:{APP_USER}::{self.folder}:/bin/sh\n")
        self.client.run("mount", "--bind", self.folder / "passwd", "/etc/passwd")
        ssh = "core.sshCommand=ssh -i user -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null -oBatchMode=yes"
        for address, wanted in ((SITE, ""), (OTHER_SITE, "exit 128")):
            remote = f"root@{address}:{self.folder}/repository"
            self.assertEqual(self.client.attempt("git", "-c", ssh, "ls-remote", remote), wanted)

    def assert_nothing_else_gets_out(self) -> None:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as quic:
            quic.bind((SITE, 443))
            self.assertEqual(self.client.attempt("bash", "-ec", DATAGRAM), "exit 1")
            self.assertRaises(BlockingIOError, quic.recv, 10, socket.MSG_DONTWAIT)
        sealed.stop(self.proxy)
        self.assertEqual([self.where("http://v6.site.test", "-6"), self.where("http://yes.site.test")], ["exit 7"] * 2)
        self.capture("--remove")
        self.assertEqual(self.where("http://no.site.test"), SITE)

    def test_a_pod(self) -> None:
        for _ in range(2):
            self.capture("--except-uid", PROXY_USER)
        self.serve(f"no.site.test\n{OTHER_SITE}\n", "admin.listen = '[::]:3129'")
        self.assert_everyday_programs_are_filtered()
        self.assert_git_over_ssh_is_judged_by_address()
        self.assertEqual(sealed.run(["curl", "-sm5", "http://192.0.2.10:3129/healthz"]), "ok\n")
        self.assertEqual(self.client.attempt("curl", "-sm5", "http://127.0.0.1:3129/healthz"), "ok\n")
        self.assertRegex(self.client.attempt("curl", "-sm5", "http://127.0.0.1:3130/"), "exit (7|5[256])")
        self.assert_nothing_else_gets_out()

    def test_a_router(self) -> None:
        self.become_router()
        self.serve(f"no.site.test\n{OTHER_SITE}\n")
        self.assert_everyday_programs_are_filtered()
        self.assert_git_over_ssh_is_judged_by_address()
        clients = {json.loads(line)["client"] for line in (self.folder / "access.log").read_text().splitlines()}
        self.assertEqual(clients, {"10.9.0.2", "fd09::2"})
        self.assert_nothing_else_gets_out()

    def test_a_forged_name_reaches_only_the_site_that_it_names(self) -> None:
        (self.folder / "ok.txt").write_text("yes.site.test\n")
        self.capture("--except-uid", PROXY_USER)
        self.serve(settings="default = 'block'")
        with self.config.open("a") as config:
            config.write("[[list]]\npath = 'ok.txt'\naction = 'allow'\n")
        self.reload()
        for scheme, port in (("http", 80), ("https", 443)):
            forged = ["--resolve", f"yes.site.test:{port}:{OTHER_SITE}"]
            self.assertEqual(self.where(f"{scheme}://yes.site.test", *forged), SITE)
            self.assertRegex(self.where(f"{scheme}://{OTHER_SITE}", "-k"), "^exit")

    def test_the_proxys_own_connection_is_refused_when_it_comes_back(self) -> None:
        self.capture("--except-uid", 4242)
        self.serve()
        for scheme in ("http", "https"):
            self.assertRegex(self.where(f"{scheme}://yes.site.test"), "^exit (22|35|5[26])")
        sealed.wait_until(lambda: "has come back to it" in self.messages())
        self.assertLess(len((self.folder / "access.log").read_text().splitlines()), 10)

    def test_the_printed_rules_are_the_installed_ones(self) -> None:
        for words in (["--except-uid", "7"], ["--interface", "wan"]):
            self.capture(*words)
            installed = self.gateway.run("nft", "list", "ruleset")
            self.capture("--remove")
            self.assertEqual(self.gateway.run("nft", "list", "ruleset"), "")
            self.gateway.run("nft", "-f", "-", input=self.capture("--print", *words))
            self.assertEqual(self.gateway.run("nft", "list", "ruleset"), installed)
            self.capture("--remove")
        self.assertRaisesRegex(RuntimeError, "no interface", self.capture, "--interface", "wna")
        unprivileged: sealed.Command = [*as_user(APP_USER), self.program, "capture", "--except-uid", 7]
        self.assertRaisesRegex(RuntimeError, "NET_ADMIN", self.gateway.run, *unprivileged)

    @unittest.skipUnless(IMAGE, "needs BLOOMGATE_IMAGE")
    def test_the_image_in_a_pod_with_the_manifests_users_and_capabilities(self) -> None:
        manifest = (DEPLOY / "kubernetes/sidecar.yaml").read_text()
        (self.folder / "etc").mkdir()
        for name, text in re.findall(r"(?m)^  (\S+): \|\n((?:    .*\n|\n)+)", manifest):
            (self.folder / "etc" / name).write_text(textwrap.dedent(text))
        # To podman, the "host" network is the pod's own.
        podman: sealed.Command = ["nsenter", "-t", self.gateway.pid, "--net", *PODMAN]
        name = sealed.run([*podman, "pod", "create", "--network", "host"], env=self.podman_environment()).strip()
        self.addCleanup(sealed.run, [*PODMAN, "pod", "rm", "-ft0", name])

        def container(called: str, *words: str) -> str:
            spec = manifest.split(f"\n    - name: {called}\n")[1].split("\n    - name: ")[0]
            options = f"""--pod {name} --pull=never --read-only --read-only-tmpfs=false --cap-drop ALL
                --http-proxy=false --security-opt no-new-privileges --health-interval disable""".split()
            options += [f"--user={user}" for user in re.findall(r"runAsUser: (\d+)", spec)]
            options += [f"--cap-add={added}" for added in re.findall(r"add: \[(\w+)\]", spec)]
            options += [f"--env={key}={value}" for key, value in re.findall(r'name: (\w+), value: "(.*)"', spec)]
            arguments = re.findall(r"[\w-]+", "".join(re.findall(r"args: (.*)", spec)))
            command = [*podman, "run", *options, *words, *arguments]
            return sealed.run(command, env=self.podman_environment())

        container("capture", IMAGE)
        container("bloomgate", "-d", f"-v={self.folder}/etc:/etc/bloomgate:ro", "--image-volume=ignore", IMAGE)
        sealed.wait_until(lambda: self.where("http://yes.site.test") == SITE)
        curl = ["-v=/usr:/usr:ro", "-v=/usr/lib:/lib:ro", "-v=/usr/lib64:/lib64:ro", "--entrypoint=curl", IMAGE]
        for host, status in (("yes.site.test", "200"), ("blocked.test", "403")):
            request = ["-so/dev/null", "-w%{http_code}", f"-HHost: {host}", f"http://{SITE}/"]
            self.assertEqual(container("app", "--image-volume=ignore", *curl, *request), status)

    def podman_environment(self) -> dict[str, str]:
        """podman's own limits may be above this machine's, and a pod's first container takes no flag for them."""
        limits = '[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n'
        (self.folder / "containers.conf").write_text(limits)
        return {**os.environ, "CONTAINERS_CONF": str(self.folder / "containers.conf")}
