"""`exec`, as a user who is not root."""

import os
import pty
import signal
import subprocess

from harness import Case
from hosts import APP_USER, SITE, as_user, program_for_anyone
from rig import sealed

STATUS = "curl -so/dev/null -w '%{http_code} '"


class Exec(Case):
    def setUp(self) -> None:
        super().setUp()
        sealed.run(["ip", "address", "add", f"{SITE}/32", "dev", "lo"])
        self.addCleanup(sealed.run, ["ip", "address", "delete", f"{SITE}/32", "dev", "lo"])
        hosts = (self.work / "hosts").read_text()
        (self.work / "hosts").write_text(f"{hosts}{SITE} yes.site.test no.site.test other.site.test\n")
        self.addCleanup((self.work / "hosts").write_text, hosts)
        self.configure("no.site.test\n", f"inspect.extra_roots = '{self.work}/root.pem'")
        self.words = [*as_user(APP_USER), str(program_for_anyone(self)), "exec", "--config", str(self.config)]

    def execute(self, script: str, *options: str) -> subprocess.CompletedProcess[str]:
        command = [*self.words, *options, "--", "sh", "-c", script]
        return subprocess.run(command, capture_output=True, text=True, check=False, cwd=self.folder, timeout=60)

    def test_the_proxy_is_the_only_way_out_and_the_machines_loopback_is_not_reached(self) -> None:
        urls = "http://yes.site.test/ http://no.site.test/ http://resolves-to-loopback.test/"
        direct = f"{STATUS} --noproxy '*' http://{SITE}/; {STATUS} http://127.0.0.1/"
        done = self.execute(f"for url in {urls}; do {STATUS} $url; done; {direct}; id -u; exit 7")
        self.assertEqual((done.stdout, done.returncode), (f"200 403 403 000 000 {APP_USER}\n", 7))
        self.assertIn("reached yes.site.test:80", done.stderr)
        self.assertIn("refused no.site.test:80 (1 time; ads: no.site.test)", done.stderr)

    def test_allow_closes_all_else_and_a_path_is_held_on_https(self) -> None:
        urls = "https://yes.site.test/ok/a https://yes.site.test/other http://other.site.test/"
        options = ["--allow", "yes.site.test/ok", "--write-allow-list", "needed.txt", "--fail-on-block"]
        done = self.execute(f"for url in {urls}; do {STATUS} $url; done", *options)
        self.assertEqual((done.stdout, done.returncode), ("200 403 403 ", 1))
        rules = [line for line in (self.folder / "needed.txt").read_text().splitlines() if not line.startswith("#")]
        self.assertEqual(rules, ["=yes.site.test/ok"])

    def test_allow_holds_though_the_config_only_reports(self) -> None:
        self.configure("", "enforce = false")
        done = self.execute(f"{STATUS} http://yes.site.test/; {STATUS} http://no.site.test/", "--allow=yes.site.test")
        self.assertEqual(done.stdout, "200 403 ")

    def test_the_command_cannot_unblock_itself(self) -> None:
        tamper = "for file in state/index/*.segment; do : > $file; done; echo no.site.test > state/my-allow.txt"
        done = self.execute(f"trap '' HUP; {tamper}; kill -HUP $PPID; sleep 3; {STATUS} http://no.site.test/")
        self.assertEqual(done.stdout, "403 ", done.stderr)

    def test_signals_and_the_terminal_reach_the_command_once(self) -> None:
        script = (
            "trap 'echo interrupted' INT; trap 'exit 9' TERM; test -t 0 && echo ready; while :; do sleep 0.05; done"
        )
        terminal, inner = pty.openpty()
        self.addCleanup(os.close, terminal)
        command = ["setsid", "--ctty", *self.words, "--", "sh", "-c", script]
        with subprocess.Popen(command, stdin=inner, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            self.addCleanup(process.kill)
            os.close(inner)
            assert process.stdout
            self.assertEqual(process.stdout.readline(), b"ready\n")
            os.write(terminal, b"\x03")
            self.assertEqual(process.stdout.readline(), b"interrupted\n")
            process.send_signal(signal.SIGTERM)
            self.assertEqual((process.communicate(timeout=20)[0], process.returncode), (b"", 9))
        self.assertEqual([self.execute(script).returncode for script in ("kill -9 $$", "kill -2 $$")], [137, -2])

    def test_where_namespaces_are_forbidden_the_command_is_not_run(self) -> None:
        forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
        command = ["unshare", "-r", "sh", "-c", forbid, "-", *self.words[len(as_user(APP_USER)) :], "echo", "ran"]
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
        self.assertEqual((done.stdout, done.returncode), ("", 125))
        self.assertIn("does not let this user make", done.stderr)
