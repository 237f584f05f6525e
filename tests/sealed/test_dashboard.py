"""The dashboard in Chromium. `SCREENSHOTS=<folder>` keeps a picture of every view."""

import os
import random
from pathlib import Path

from browser import Browser
from harness import ADMIN, PROXY, Case
from rig import sealed

VIEWS = {"overview": "Requests over time", "log": "Live", "why": "Explain", "rules": "Always allowed"}
VIEWS |= {"lists": "Bloom filter", "setup": "proxy.pac"}


class Dashboard(Case):
    def sign_in(self, proxy: str = PROXY) -> Browser:
        browser = Browser(self, [], proxy)
        browser.visit(self.bloomgate("dashboard").strip())
        browser.await_text("Requests over time")
        self.assertNotIn("token", browser.evaluate("location.href"))
        return browser

    def test_a_blocked_page_is_found_in_the_log_allowed_and_loaded(self) -> None:
        self.start()
        browser = self.sign_in()
        self.assertIn("Blocked by bloomgate", browser.visit("http://shop.ads.test/echo"))
        self.photograph(browser, "block-page")
        browser.click("See why, or allow it")
        browser.await_text("ads.txt, line 1")

        browser.click("Log")
        browser.type("shop.ads")
        browser.click("Allow host", within="//tr[contains(., 'shop.ads.test/echo')]")
        browser.await_text("Allowed =shop.ads.test")
        self.assertEqual(sealed.status("shop.ads.test"), 200)
        browser.click("Undo")
        browser.await_text("Undone")
        self.assertEqual(sealed.status("shop.ads.test"), 403)
        browser.click("Allow URL", within="//tr[contains(., 'shop.ads.test/echo')]")
        browser.await_text("Allowed =shop.ads.test/echo")
        self.assertIn("shop.ads.test HTTP/1.1", browser.visit("http://shop.ads.test/echo"))

    def test_the_keyboard_adds_a_rule_and_a_pause_can_be_ended(self) -> None:
        self.start()
        browser = self.sign_in()
        browser.click("Pause blocking")
        browser.await_text("paused for everyone")
        self.assertEqual(sealed.status("ads.test"), 200)
        browser.click("Resume")
        sealed.wait_until(lambda: sealed.status("ads.test") == 403)
        browser.click("My rules")
        browser.await_text("Always allowed")
        browser.type("ads.test\n")
        sealed.wait_until(lambda: sealed.status("ads.test") == 200)

    def test_a_visited_page_can_neither_read_nor_change_anything(self) -> None:
        self.start()
        browser = self.sign_in()
        browser.visit(f"http://127.0.0.1:{sealed.ORIGIN_PORT}/echo")
        read = f"fetch('{ADMIN}/api/log', {{credentials: 'include'}}).then(() => 'read', () => 'refused')"
        self.assertEqual(browser.evaluate(read), "refused")
        post = "{method: 'POST', mode: 'no-cors', credentials: 'include', body: '{\"duration\": \"5m\"}'}"
        browser.evaluate(f"fetch('{ADMIN}/api/pause', {post}).then(() => 0, () => 0)")
        self.assertEqual(sealed.status("ads.test"), 403)
        browser.visit(f"{ADMIN}/#token=wrong")
        browser.await_text("Requests over time")
        browser.evaluate("localStorage.clear()")
        browser.await_text("Sign in")

    def test_every_view_draws_empty_and_busy_and_shows_markup_as_text(self) -> None:
        markup = "<img src=x onerror=document.title=1>"
        (self.folder / "trackers.txt").write_text(
            f"||metrics.test^\n||cdn.test/pixel/\n||x.test^${markup}\n||b.test^$script\n"
        )
        self.start("ads.test\nbanners.test\npopups.test\n", "[[list]]\npath = 'trackers.txt'")
        # Not through the proxy, whose log would show the browser's own requests.
        browser = self.sign_in("direct://")
        self.tour(browser, "empty")
        rng = random.Random(1)
        hosts = "news.test news.test www.site.test cdn.test shop.test video.test"
        hosts += " a.ads.test ads.test metrics.test banners.test"
        for turn in range(600):
            if turn == 580:
                sealed.status("popups.test", "/" + "long" * 200)
            sealed.status(rng.choice(hosts.split()), rng.choice(["/", "/pixel/1.gif", f"/articles/{turn}", "/app.js"]))
        self.bloomgate("allow", "shop.ads.test")
        self.bloomgate("block", "games.test")
        self.tour(browser, "busy")

        browser.visit(f"{ADMIN}/#lists")
        browser.await_text("2 lines skipped")
        self.assertIn(markup, browser.evaluate("document.body.textContent"))
        browser.visit(f"{ADMIN}/#why=http://ads.test/{markup}")
        browser.await_text("<img%20src=x")
        self.assertEqual(browser.evaluate("document.querySelectorAll('main img').length"), 0)
        self.assertEqual(browser.call("/se/log", {"type": "browser"}), [])

    def tour(self, browser: Browser, state: str) -> None:
        for view, text in VIEWS.items():
            question = "=http://cdn.test/pixel/1.gif" if (view, state) == ("why", "busy") else ""
            browser.visit(f"{ADMIN}/#{view}{question}")
            browser.await_text("Matching rules" if question else text)
            sealed.wait_until(lambda: browser.evaluate("document.querySelector('main .card') !== null"))
            self.photograph(browser, f"{view}-{state}")

    def photograph(self, browser: Browser, name: str) -> None:
        folder = Path(os.environ.get("SCREENSHOTS", self.folder))
        browser.screenshot(folder / f"{name}-phone.png", 380, 760, "dark")
        self.assertEqual(browser.evaluate("document.documentElement.scrollWidth"), 380, f"{name} is wider than a phone")
        browser.screenshot(folder / f"{name}.png")
