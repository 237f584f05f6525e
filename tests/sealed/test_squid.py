"""`squid-helper` under real Squid."""

import shutil

from harness import Case
from rig import peers, sealed

RULES = "ads.test\nfiles.test/a%20b\n2001:db8::1\nsite.test/bad\n"
GROUPS = """
[[group]]
name = "free"
users = "root"
lists = []

[[group]]
name = "pupils"
users = "ann"
"""
EXTERNAL_ACL = """
external_acl_type bloomgate concurrency=100 ttl=0 %URI %SRC %un HELPER --protocol external-acl
acl blocked external bloomgate
http_access deny blocked
"""


class Squid(Case):
    def start_squid(self, helper_settings: str) -> None:
        self.configure(RULES, GROUPS)
        # Squid runs its helpers as its own user, who may not reach the build folder.
        helper = f"{shutil.copy(sealed.BLOOMGATE, self.folder)} squid-helper --config {self.config}"
        settings = "auth_param basic program /usr/lib/squid/basic_fake_auth\nacl known proxy_auth REQUIRED\n"
        settings += "http_access deny !known\n" + helper_settings.replace("HELPER", helper)
        self.spawn(peers.squid(self.folder, sealed.domains(1), settings=settings))
        sealed.wait_until(lambda: self.curl("-U", "guest:x", "http://fine.test/").endswith(" 200"))

    def assert_filters(self, refusal: str) -> None:
        for url in ("http://x.ads.test/", "http://files.test/a%20b/c?d", "http://[2001:db8::1]/"):
            self.assertEqual(self.curl("-U", "guest:x", url)[-3:], refusal, url)
        self.assertEqual(self.curl("-U", "guest:x", "https://ads.test/"), f" {refusal} 000")
        for user, url in (
            ("guest", "http://files.test/a"),
            ("guest", "https://www.site.test/"),
            ("root", "http://ads.test/"),
        ):
            self.assertEqual(self.curl("-U", f"{user}:x", url)[-3:], "200", url)

    def test_url_rewrite_with_channels(self) -> None:
        self.start_squid("url_rewrite_program HELPER\nurl_rewrite_children 1 concurrency=100")
        self.assert_filters("302")

    def test_url_rewrite_as_squidguard_is_set_up(self) -> None:
        self.start_squid("url_rewrite_program HELPER --redirect http://gate.test/no?list=%t")
        self.assert_filters("302")
        self.assertIn("Location: http://gate.test/no?list=ads", self.curl("-iU", "guest:x", "http://ads.test/"))

    def test_external_acl(self) -> None:
        self.start_squid(EXTERNAL_ACL)
        self.assert_filters("403")

    def test_external_acl_leaves_the_clients_own_escapes_alone(self) -> None:
        self.start_squid(EXTERNAL_ACL)
        for path, status in (("/x%23/../bad", "403"), ("/x%3F/../bad", "403"), ("/x%23/../good", "200")):
            self.assertEqual(self.curl("-U", "guest:x", "--path-as-is", f"http://site.test{path}")[-3:], status, path)

    def test_a_redirect_names_the_client_the_user_and_the_group(self) -> None:
        self.start_squid("url_rewrite_program HELPER --redirect http://gate.test/no?client=%a&user=%i&group=%s")
        answer = self.curl("-iU", "ann:x", "--interface", "127.0.0.7", "http://ads.test/")
        self.assertIn("Location: http://gate.test/no?client=127.0.0.7&user=ann&group=pupils\n", answer)

    def test_a_running_helper_picks_up_an_own_rule(self) -> None:
        self.start_squid(EXTERNAL_ACL)
        self.bloomgate("block", "fine.test")
        sealed.wait_until(lambda: self.curl("-U", "guest:x", "http://fine.test/").endswith(" 403"), 10)
