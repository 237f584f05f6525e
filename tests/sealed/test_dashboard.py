"""The dashboard in Chromium. `SCREENSHOTS=<folder>` keeps a picture of every view."""

import json
import os
import random
import time
from datetime import datetime
from pathlib import Path
from typing import Any

from browser import Browser
from harness import ADMIN, PROXY, Case
from rig import sealed

VIEWS = {"overview": "Requests over time", "log": "Live", "why": "Explain", "rules": "Allow rules"}
VIEWS |= {"lists": "Bloom filter", "setup": "proxy.pac"}
CANDIDATE = "127.0.3.5"
EXAM_ROOM = f"[[group]]\nname = 'exam'\nclients = ['{CANDIDATE}']\ndefault = 'block'\n"


class Dashboard(Case):
    def sign_in(self, proxy: str = PROXY) -> Browser:
        browser = Browser(self, [], proxy)
        browser.visit(self.bloomgate("dashboard").strip())
        browser.await_text("Requests over time")
        self.assertNotIn("token", browser.evaluate("location.href"))
        return browser

    def status_in_exam_room(self, url: str) -> int:
        return int(self.curl("--interface", CANDIDATE, url)[-3:])

    def own_rules(self, browser: Browser) -> Any:
        token = browser.evaluate("localStorage.getItem('token')")
        return json.loads(sealed.run(["curl", "-sf", "--oauth2-bearer", token, f"{ADMIN}/api/rules"]))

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
        browser.await_text("Allow rules")
        browser.type("ads.test\n")
        sealed.wait_until(lambda: sealed.status("ads.test") == 200)

    def test_allow_url_admits_that_url_and_takes_no_character_for_a_wildcard(self) -> None:
        self.start()
        browser = self.sign_in("direct://")
        browser.click("Log")
        for folder, name in (("middle", "a*z"), ("end", "a*")):
            self.assertEqual(sealed.status("ads.test", f"/{folder}/{name}"), 403)
            browser.click("Allow URL", within=f"//tr[contains(., '/{folder}/')]")
            browser.await_text(f"It matches /{folder}/{name} and")
            self.assertEqual([sealed.status("ads.test", f"/{folder}/{path}") for path in (name, "abz")], [200, 403])
            # A pointer that rests on a row holds the log still.
            browser.click("Log")

    def test_a_closed_group_is_opened_by_name_from_the_log_and_from_why(self) -> None:
        self.start(settings=EXAM_ROOM)
        browser = self.sign_in("direct://")
        self.assertEqual(self.status_in_exam_room("http://a.ads.test/"), 403)
        browser.click("Log")
        browser.click("Allow host for exam")
        browser.await_text("Allowed =a.ads.test for group exam. It matches only the host a.ads.test.")
        self.photograph(browser, "log-closed-group")
        self.assertEqual([self.status_in_exam_room("http://a.ads.test/"), sealed.status("a.ads.test")], [200, 403])
        browser.click("Undo")
        browser.await_text("Undone")
        self.assertEqual(self.status_in_exam_room("http://a.ads.test/"), 403)

        browser.visit(f"{ADMIN}/#why=http://atlas.test/maps&client={CANDIDATE}")
        browser.click("Allow URL for exam")
        browser.await_text("Allowed =atlas.test/maps for group exam.")
        self.assertEqual([self.status_in_exam_room(f"http://atlas.test/{path}") for path in ("maps", "")], [200, 403])

    def test_a_groups_pause_is_named_and_ends_alone(self) -> None:
        self.start(settings=EXAM_ROOM)
        browser = self.sign_in()
        self.bloomgate("pause", "5m")
        browser.await_text("Groups that block by default stay shut: exam.")
        self.bloomgate("pause", "5m", "--group", "exam")
        browser.await_text("paused for group exam")
        self.assertNotIn("stay shut", browser.text())
        self.photograph(browser, "pauses")
        browser.click("Resume", within="//div[@id='notices']/div[contains(., 'for group exam')]")
        sealed.wait_until(lambda: self.status_in_exam_room("http://ads.test/") == 403, 10)
        self.assertEqual(sealed.status("ads.test"), 200)

    def test_a_doubtful_rule_is_added_only_once_it_is_confirmed(self) -> None:
        self.start(settings=EXAM_ROOM)
        browser = self.sign_in()
        browser.click("My rules")
        browser.await_text("Allow rules")
        browser.type("co.uk\n")
        browser.await_text("Anyone can register a name under co.uk")
        self.photograph(browser, "doubtful-rule")
        self.assertEqual(self.own_rules(browser)["allow"], [])
        browser.click("Add anyway")
        browser.await_text('It matches co.uk and all its subdomains.\nBut group "exam" blocks by default')
        self.assertEqual(self.own_rules(browser)["allow"], ["co.uk"])

    def test_undo_gives_a_rule_back_its_group_and_its_expiry(self) -> None:
        def expiries() -> dict[tuple[str, str, str | None], float | None]:
            return {
                (own["action"], own["rule"], own["group"]): own["until"]
                and datetime.fromisoformat(own["until"]).timestamp()
                for own in self.own_rules(browser)["details"]
            }

        def assert_undone() -> None:
            browser.click("Undo")
            browser.await_text("Undone")
            restored = expiries()
            self.assertEqual(restored.keys(), original.keys())
            for key, until in original.items():
                self.assertAlmostEqual(restored[key] or 0, until or 0, delta=10, msg=key)

        self.start(settings=EXAM_ROOM)
        self.bloomgate("allow", "atlas.test", "--group", "exam", "--for", "2h")
        self.bloomgate("allow", "video.test")
        self.bloomgate("block", "video.test", "--for", "1h")
        browser = self.sign_in()
        original = expiries()
        browser.click("My rules")
        browser.await_text("atlas.test for group exam until ")
        browser.await_text("still blocks it")
        self.photograph(browser, "rules-with-limits")

        allow_rule = "//section[h2='Allow rules']/div[contains(., '{}')]"
        browser.click("Remove", within=allow_rule.format("atlas.test"))
        browser.await_text("Removed atlas.test for group exam")
        self.assertEqual(self.status_in_exam_room("http://atlas.test/"), 403)
        assert_undone()
        self.assertEqual(self.status_in_exam_room("http://atlas.test/"), 200)

        # Putting the lasting rule back must not cost the passing one that overrides it.
        browser.click("Remove", within=allow_rule.format("video.test"))
        browser.await_text("Removed video.test")
        assert_undone()

        # Adding the lasting rule again takes the passing one away.
        browser.type("video.test\n")
        browser.await_text("Allowed video.test")
        self.assertEqual(sealed.status("video.test"), 200)
        assert_undone()
        self.assertEqual(sealed.status("video.test"), 403)

    def test_undo_does_not_revive_a_rule_whose_time_is_up(self) -> None:
        self.start()
        browser = self.sign_in()
        browser.click("My rules")
        self.bloomgate("allow", "ads.test", "--for", "6s")
        expiry = time.monotonic() + 6
        browser.click("Remove")
        browser.await_text("Removed ads.test")
        sealed.wait_until(lambda: time.monotonic() > expiry)
        browser.click("Undo")
        browser.await_text("Undone")
        self.assertEqual(sealed.status("ads.test"), 403)

    def test_lists_show_what_is_held_back_and_a_shrunk_download_is_confirmed(self) -> None:
        feed = self.work / "www/shrinking.txt"
        feed.write_text("".join(f"host{number}.test\n" for number in range(500)))
        (self.folder / "trial.txt").write_text("trial.test\n")
        lists = "[[list]]\nurl = 'http://lists.test/files/shrinking.txt'\n[[list]]\npath = 'trial.txt'\nenforce = false"
        self.start(settings=lists)
        sealed.wait_until(lambda: sealed.status("host499.test") == 403)
        browser = self.sign_in()
        browser.click("Lists")
        browser.await_text("not enforced")

        feed.write_text("host0.test\n")
        browser.click("Refresh")
        browser.await_text("Use it anyway")
        self.assertEqual(sealed.status("host499.test"), 403)
        self.photograph(browser, "shrunk-download")
        browser.click("Use it anyway")
        browser.await_text("shrinking is up to date")
        self.assertEqual(sealed.status("host499.test"), 200)

        (self.folder / "ads.txt").unlink()
        browser.await_text('a change to list "ads" is held back')
        browser.await_text("refused")
        with self.config.open("a") as config:
            config.write("[[list]]\nurl = 'http://lists.test/files/absent.txt'\n")
        browser.await_text("It belongs to a config that is not in force yet.")
        browser.await_text("404")
        self.photograph(browser, "lists-held-back")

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
            f"||metrics.test^\n||cdn.test/pixel/\n||x.test^${markup}\n||b.test^$popup\n"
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
