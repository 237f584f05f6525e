"""`squid-helper` under real Squid."""

import shutil

from harness import Case
from rig import peers, sealed


class Squid(Case):
    def start_squid(self, helper_settings: str) -> None:
        self.configure(
            "ads.test\nfiles.test/a%20b\n2001:db8::1\n", "[[group]]\nname = 'free'\nusers = 'root'\nlists = []"
        )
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
        helper = "external_acl_type bloomgate concurrency=100 ttl=0 %URI %SRC %un HELPER --protocol external-acl"
        self.start_squid(f"{helper}\nacl blocked external bloomgate\nhttp_access deny blocked")
        self.assert_filters("403")
