"""Everyday programs fetch from local servers through the proxy, and are refused by it."""

import json
import os
import sys
import tarfile
import zipfile
from hashlib import sha256

from harness import PROXY, Case
from rig import sealed
from rig.sealed import Command

JAVA = """
import java.net.*; import java.net.http.*;
class Get { public static void main(String[] arguments) throws Exception {
  var client = HttpClient.newBuilder().proxy(ProxySelector.of(new InetSocketAddress("127.0.0.1", 3128))).build();
  var request = HttpRequest.newBuilder(URI.create(arguments[0])).build();
  var answer = client.send(request, HttpResponse.BodyHandlers.ofString());
  System.out.println(answer.statusCode());
  System.exit(answer.statusCode() == 200 ? 0 : 1);
} }"""


class Clients(Case):
    def setUp(self) -> None:
        super().setUp()
        self.start("no.site.test\n")
        self.root, self.www = self.work / "root.pem", self.work / "www" / self.folder.name
        self.www.mkdir()

    def assert_works(self, *command: object) -> None:
        """`{}` in the command stands for the URL of this test's files, and `{n}` for a fresh number."""
        proxies = {"http_proxy": PROXY, "https_proxy": PROXY, "HOME": str(self.folder), "PATH": os.environ["PATH"]}

        def attempt(site: str) -> str:
            url, number = f"{site}/files/{self.www.name}", str(abs(hash(site)))
            words: Command = [str(word).replace("{}", url).replace("{n}", number) for word in command]
            return sealed.run(words, env=proxies, cwd=self.folder)

        for scheme in ("http", "https"):
            attempt(f"{scheme}://yes.site.test")
            with self.assertRaises(RuntimeError) as raised:
                attempt(f"{scheme}://no.site.test")
            self.assertRegex(str(raised.exception).split("\n", 1)[1], "403|Blocked")

    def test_curl_and_wget(self) -> None:
        (self.www / "file").write_text("content")
        self.assert_works("curl", "-fsS", "--cacert", self.root, "{}/file")
        self.assert_works("wget", f"--ca-certificate={self.root}", "{}/file")

    def test_git(self) -> None:
        script = (
            "git init -q r && cd r && git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m one"
        )
        sealed.run(["sh", "-c", f"{script} && git update-server-info"], cwd=self.www)
        self.assert_works("git", "-c", f"http.sslCAInfo={self.root}", "clone", "{}/r/.git", "clone{n}")

    def test_pip(self) -> None:
        with zipfile.ZipFile(self.www / "tiny-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
            wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        options = "download --isolated --no-index --no-cache-dir --disable-pip-version-check --retries 0 -d {n}".split()
        self.assert_works(sys.executable, "-m", "pip", *options, "--cert", self.root, "{}/tiny-1-py3-none-any.whl")

    def test_npm(self) -> None:
        (self.folder / "manifest").write_text(json.dumps({"name": "tiny", "version": "1.0.0"}))
        with tarfile.open(self.www / "tiny.tgz", "w:gz") as package:
            package.add(self.folder / "manifest", "package/package.json")
        options = "install --no-audit --no-update-notifier --fetch-retries=0 --prefix {n}".split()
        self.assert_works("npm", *options, "--cafile", self.root, "{}/tiny.tgz")

    def test_apt(self) -> None:
        stanza = "Package: tiny{0}\nVersion: 1\nArchitecture: all\nFilename: ./{0}.deb\nSize: 4\nSHA256: {1}\n\n"
        (self.www / "Packages").write_text("".join(stanza.format(n, sha256(b"tiny").hexdigest()) for n in range(12)))
        for number in range(12):
            (self.www / f"{number}.deb").write_text("tiny")
        settings = f'Dir "{self.folder}/"; Acquire::https::CAInfo "{self.root}"; Acquire::Retries "0";'
        (self.folder / "apt.conf").write_text(f'{settings} APT::Sandbox::User "root"; Dir::State::status "/dev/null";')
        script = """set -e; export APT_CONFIG=$PWD/apt.conf; rm -rf var *.deb
            mkdir -p etc/apt var/lib/apt/lists/partial var/cache/apt/archives/partial
            echo 'deb [trusted=yes] {} ./' > etc/apt/sources.list
            apt-get update; apt-get download --allow-unauthenticated $(seq -f tiny%g 0 11); test -f tiny11_1_all.deb"""
        self.assert_works("sh", "-c", script)

    def test_java(self) -> None:
        (self.www / "file").write_text("content")
        (self.folder / "Get.java").write_text(JAVA)
        store = self.folder / "trusted"
        sealed.run(
            ["keytool", "-importcert", "-noprompt", "-storepass", "public", "-keystore", store, "-file", self.root]
        )
        trust = [f"-Djavax.net.ssl.trustStore={store}", "-Djavax.net.ssl.trustStorePassword=public"]
        self.assert_works("java", *trust, "Get.java", "{}/file")
