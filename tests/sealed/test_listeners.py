"""SOCKS5, TLS and the PROXY protocol, with real clients and a real load balancer."""

from harness import Case
from rig import sealed

BALANCER = """
defaults
  mode tcp
  timeout connect 5s
  timeout client 20s
  timeout server 20s
listen v1
  bind 127.0.0.1:4001
  server bloomgate 127.0.0.1:3140 send-proxy check
listen v2
  bind 127.0.0.1:4002
  server bloomgate 127.0.0.1:3140 send-proxy-v2 check
"""


class Listeners(Case):
    def test_a_client_behind_haproxy_lands_in_its_own_group(self) -> None:
        listener = "[[listener]]\naddress = '127.0.0.1:3140'\nproxy_protocol = '127.0.0.1'"
        self.start(settings=f"{listener}\n[[group]]\nname = 'exam'\nclients = '127.0.0.7'\ndefault = 'block'")
        (self.folder / "haproxy.cfg").write_text(BALANCER)
        self.spawn(["haproxy", "-db", "-f", self.folder / "haproxy.cfg"])
        sealed.wait_until(lambda: sealed.status("fine.test", port=4002) == 200)
        for balancer in ("http://127.0.0.1:4001", "http://127.0.0.1:4002", "socks5h://127.0.0.1:4002"):
            fetched = [self.curl("-x", balancer, "--interface", f"127.0.0.{n}", "https://a.site.test/") for n in (7, 8)]
            self.assertEqual([answer[-3:] for answer in fetched], ["000", "200"], balancer)
        self.assertNotIn("was closed", self.messages())

    def test_curl_over_socks_and_over_tls(self) -> None:
        tls = f"tls = {{ cert = '{self.work}/site.pem', key = '{self.work}/site.key' }}"
        self.start("no.site.test\n", f"[[listener]]\naddress = '127.0.0.1:3443'\n{tls}")
        for proxy in ("socks5://127.0.0.1:3128", "socks5h://127.0.0.1:3128", "https://proxy.site.test:3443"):
            options = ["-x", proxy, "--proxy-cacert", str(self.work / "root.pem")]
            for scheme in ("http", "https"):
                self.assertEqual(self.curl(*options, "-o/dev/null", f"{scheme}://yes.site.test/bulk")[-3:], "200")
                self.assertIn(self.curl(*options, f"{scheme}://no.site.test/")[-3:], ("000", "403"))
