"""Chromium and curl as a person uses them."""

import unittest
from pathlib import Path

from browser import Browser
from harness import CORPUS, Case
from rig import sealed

INSPECTING = "[inspect]\nmode = 'listed'\nextra_roots = '../root.pem'"


class Browsing(Case):
    def assert_filters(self, listed: str) -> None:
        browser = Browser(self, [self.work / "root.pem"])
        for scheme in ("http", "https"):
            self.assertIn("www.site.test HTTP/", browser.visit(f"{scheme}://www.site.test/echo"))
            self.assertRegex(self.curl(f"{scheme}://www.site.test/echo"), "^www.site.test .* 200$")
        self.assertIn("Blocked by bloomgate", browser.visit(f"http://{listed}/"))
        self.assertIn("ERR_TUNNEL_CONNECTION_FAILED", browser.visit(f"https://{listed}/"))
        self.assertRegex(self.curl(f"http://{listed}/"), " 403$")
        self.assertEqual(self.curl(f"https://{listed}/"), " 403 000")

    def test_listed_sites_are_refused_and_others_load(self) -> None:
        self.start()
        self.assert_filters("x.ads.test")

    @unittest.skipUnless(CORPUS, "needs the corpus")
    def test_a_published_hosts_file_filters_and_an_edit_under_load_fails_no_request(self) -> None:
        rules = (Path(CORPUS) / "hosts/stevenblack-unified.hosts").read_text()
        self.start(rules, "log.access = 'off'")
        self.assert_filters(next(line.split()[1] for line in rules.splitlines()[5000:] if line.startswith("0.0.0.0 ")))
        (self.folder / "load.lua").write_text('wrk.path = "http://origin.test/"')
        load = self.spawn(
            ["wrk", "-t1", "-c32", "-d3", "-s", self.folder / "load.lua", "http://127.0.0.1:3128"], stdout=-1
        )
        for turn in range(10):
            (self.folder / "ads.txt").write_text(f"{rules}\n0.0.0.0 added{turn}.test\n")
            self.reload()
            self.assertEqual(sealed.status(f"added{turn}.test"), 403)
        report = load.communicate()[0].decode()
        self.assertIn("requests in", report)
        self.assertNotRegex(report, "Non-2xx|Socket errors")

    def test_connecting_by_address_does_not_reach_a_listed_site(self) -> None:
        self.start("no.site.test\n")
        self.assertEqual(self.curl("--connect-to", "::127.0.0.1:443", "https://no.site.test/echo"), " 200 000")
        self.assertRegex(self.curl("--connect-to", "::127.0.0.1:443", "https://yes.site.test/echo"), " 200 200$")

    def test_inspection_refuses_one_path_and_leaves_other_sites_their_certificates(self) -> None:
        self.start("www.site.test/secret\nads.test\n", INSPECTING)
        ours = self.folder / "state/ca.pem"
        self.assertEqual(self.curl("https://www.site.test/echo", trusted=ours), "www.site.test HTTP/2.0  200 200")
        self.assertEqual(
            self.curl("--http1.1", "https://www.site.test/echo", trusted=ours), "www.site.test HTTP/1.1  200 200"
        )
        self.assertRegex(self.curl("https://www.site.test/secret", trusted=ours), "Blocked by bloomgate.* 200 403$")
        self.assertRegex(self.curl("https://other.site.test/echo"), " 200 200$")
        self.assertEqual(self.curl("https://other.site.test/echo", trusted=ours), " 200 000")
        for port in (443, 8443):
            copy = self.folder / "bulk"
            self.assertEqual(self.curl("-o", copy, f"https://www.site.test:{port}/bulk", trusted=ours), " 200 200")
            sealed.run(["cmp", copy, self.work / "bulk"])

        browser = Browser(self, [ours])
        self.assertIn("www.site.test HTTP/2.0", browser.visit("https://www.site.test/echo"))
        self.assertEqual(browser.evaluate("performance.getEntriesByType('navigation')[0].nextHopProtocol"), "h2")
        browser.evaluate("[document.cookie = 'a=1', document.cookie = 'b=2']")
        self.assertIn("HTTP/1.1 a=1; b=2", browser.visit("https://www.site.test:8443/echo"))
        self.assertIn("Blocked by bloomgate", browser.visit("https://www.site.test/secret"))
        self.assertIn("Blocked by bloomgate", browser.visit("https://ads.test/"))
        # This browser trusts only our CA, so it balks at the site's own certificate.
        self.assertIn("ERR_CERT_AUTHORITY_INVALID", browser.visit("https://other.site.test/echo"))

    def test_a_tracker_is_blocked_on_another_sites_page_and_loads_on_its_own(self) -> None:
        rules = "||tracker.test^$third-party\n@@||tracker.test/files/player.js$script,domain=video.site.test\n"
        self.start(rules, INSPECTING)
        scripts = "".join(f"<script src=//cdn.tracker.test/files/{name}.js></script>" for name in ("track", "player"))
        link = "<a href=//www.tracker.test/files/page.html>Visit</a>"
        (self.work / "www/page.html").write_text(f"<body><p id=ran>ran:</p>{link}{scripts}")
        for name in ("track", "player"):
            (self.work / f"www/{name}.js").write_text(f"ran.append(' {name}')")
        browser = Browser(self, [self.folder / "state/ca.pem", self.work / "root.pem"])
        # Or one page's scripts could be the next one's, from the cache.
        for command, parameters in (("enable", {}), ("setCacheDisabled", {"cacheDisabled": True})):
            browser.call("/goog/cdp/execute", {"cmd": f"Network.{command}", "params": parameters})
        # Over plain HTTP a script cannot be told from a font, so the exception is not met.
        for scheme, on_video_site in (("https", "ran: player"), ("http", "ran:")):
            for host, ran in (("video.site.test", on_video_site), ("news.site.test", "ran:")):
                browser.visit(f"{scheme}://{host}/files/page.html")
                self.assertEqual(browser.evaluate("ran.innerText"), ran, f"{scheme} {host}")
            browser.click("Visit")
            browser.await_text("ran: track player")

    def test_an_operators_own_rsa_authority_signs(self) -> None:
        key, certificate = self.folder / "own.key", self.folder / "own.pem"
        sealed.run(["openssl", "genrsa", "-traditional", "-out", key, "2048"])
        sealed.run(["openssl", "req", "-x509", "-key", key, "-subj", "/O=Example/CN=Own CA", "-out", certificate])
        self.start("www.site.test/secret\n", f"{INSPECTING}\nca_cert = 'own.pem'\nca_key = 'own.key'")
        self.assertRegex(self.curl("https://www.site.test/secret", trusted=certificate), " 200 403$")
