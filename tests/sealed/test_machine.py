"""Resolvers, addresses, disks and numbers of connections that an ordinary test cannot arrange."""

import contextlib
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Case
from rig import sealed
from rig.loads import fetch, get

NOBODY = 65534
INDEX_NOT_STORED = 'what="index",list="",cause="not-stored"'


class Machine(Case):
    def set_hosts(self, text: str) -> None:
        (self.work / "hosts").write_text(f"127.0.0.1 localhost\n{text}")
        self.addCleanup((self.work / "hosts").write_text, "127.0.0.1 localhost\n")

    def add_addresses(self, *addresses: str) -> None:
        """They exist only on this private network's loopback."""
        for address in addresses:
            sealed.run(["ip", "address", "add", address, "dev", "lo"])
            self.addCleanup(sealed.run, ["ip", "address", "del", f"{address}/32", "dev", "lo"])

    def stop_proxy(self) -> None:
        self.proxy.terminate()
        self.proxy.wait(5)

    def mount_small_state_folder(self) -> None:
        state = self.folder / "state"
        state.mkdir()
        sealed.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", state])
        self.addCleanup(sealed.run, ["umount", "--lazy", state])

    def fill_state_folder(self) -> Path:
        """Returns the file that takes up the room."""
        filler = self.folder / "state/filler"
        with self.assertRaisesRegex(OSError, "No space left"):
            filler.write_bytes(bytes(3 << 20))
        return filler

    def test_a_silent_resolver_costs_only_its_own_names_and_does_not_hold_up_the_exit(self) -> None:
        with socket.socket(type=socket.SOCK_DGRAM) as silent, ThreadPoolExecutor(60) as pool:
            silent.bind(("127.0.0.1", 5353))
            self.start(settings="timeouts.resolve = '2s'")
            stuck = [pool.submit(sealed.status, f"name{n}.silent.test") for n in range(60)]
            self.assertEqual([sealed.status(f"fine{n}.test") for n in range(20)], [200] * 20)
            self.assertFalse(any(request.done() for request in stuck))
            self.assertEqual({request.result() for request in stuck}, {504})
            self.proxy.terminate()
            self.assertEqual(self.proxy.wait(5), 0)

    def test_a_flood_of_names_that_never_resolve_holds_up_only_its_own_client(self) -> None:
        with socket.socket(type=socket.SOCK_DGRAM) as silent, contextlib.ExitStack() as held:
            silent.bind(("127.0.0.1", 5353))
            self.start()
            for n in range(1500):
                sock = held.enter_context(socket.create_connection(("127.0.0.1", sealed.PROXY_PORT)))
                sock.sendall(get(f"http://name{n}.silent.test/"))
            self.set_hosts("127.0.0.1 local.test\n")
            time.sleep(2)
            for name in ("fine.test", "local.test"):
                self.assertEqual(self.curl("--interface", "127.0.0.2", "-m3", f"http://{name}/")[-3:], "200")

    def test_a_final_dot_keeps_a_name_out_of_the_search_domains_and_a_failure_is_remembered(self) -> None:
        log = self.folder / "queries"
        zones = "--address=/api.test/127.0.0.2 --address=/corp.test/127.0.0.3 --local=/#/"
        options = f"-k -C /dev/null --no-resolv --pid-file= -z -a 127.0.0.54 -u root --log-queries --log-facility={log}"
        self.spawn(["dnsmasq", *options.split(), *zones.split()])
        settings = self.work / "resolv.conf"
        self.addCleanup(settings.write_text, settings.read_text())
        settings.write_text("nameserver 127.0.0.54\nsearch corp.test\noptions ndots:5\n")
        self.start()
        with socket.create_server(("0.0.0.0", 8086)) as server:
            for name, address in (("api.test", "127.0.0.3"), ("api.test.", "127.0.0.2")):
                with sealed.tunnel(f"{name}:8086"), server.accept()[0] as sock:
                    self.assertEqual(sock.getsockname()[0], address)
        self.assertEqual([sealed.status("gone.test.") for _ in range(5)], [502] * 5)
        sealed.wait_until(lambda: "query[A] gone.test " in log.read_text())
        self.assertEqual(log.read_text().count("query[A] gone.test"), 1)

    def test_a_denied_name_is_never_resolved(self) -> None:
        with socket.socket(type=socket.SOCK_DGRAM) as resolver:
            resolver.bind(("127.0.0.1", 5353))
            resolver.settimeout(5)
            self.start("denied.silent.test\n", "timeouts.resolve = '200ms'")
            self.assertEqual([sealed.status(f"{name}.silent.test") for name in ("denied", "sought")], [403, 504])
            asked = b""
            while b"sought" not in asked:
                asked += resolver.recv(512)
            self.assertNotIn(b"denied", asked)

    def test_names_resolve_as_the_machine_resolves_them_and_a_failed_dial_drops_the_address(self) -> None:
        self.start()
        self.assertEqual(sealed.status("intranet"), 200)
        self.assertIn("dns_error", self.curl("-i", "http://nothing.absent.test./"))
        for address in ("127.0.0.2", "127.0.0.3"):
            self.set_hosts(f"{address} roaming.test\n")
            with socket.create_server((address, 8082)), sealed.tunnel("roaming.test:8082"):
                pass

    def test_a_change_of_resolver_is_followed_without_a_restart(self) -> None:
        self.start()
        self.assertEqual(sealed.status("vpn.absent.test"), 502)
        only_on_vpn = "-k -C /dev/null --no-resolv --pid-file= -z -a 127.0.0.53 --address=/#/127.0.0.1 --local=/#/"
        self.spawn(["dnsmasq", *only_on_vpn.split()])
        settings = self.work / "resolv.conf"
        self.addCleanup(settings.write_text, settings.read_text())
        settings.write_text("nameserver 127.0.0.53\n")
        sealed.wait_until(lambda: sealed.status("vpn.absent.test") == 200)

    def test_an_address_that_does_not_answer_gives_way_to_the_next(self) -> None:
        self.set_hosts("127.0.0.2 two.test\n127.0.0.3 two.test\n127.0.0.2 one.test\n")
        self.start(settings="timeouts.connect = '1500ms'")
        # A listener whose queue is full drops further attempts without a word.
        with socket.create_server(("127.0.0.2", 8083), backlog=0), socket.create_connection(("127.0.0.2", 8083)):
            self.assertRegex(self.curl("-i", "http://one.test:8083/"), "(?s)504.*connection_timeout")
            with socket.create_server(("127.0.0.3", 8083)), sealed.tunnel("two.test:8083"):
                pass

    def test_listed_addresses_are_dropped_from_an_answer(self) -> None:
        self.add_addresses("192.0.2.1", "198.51.100.1")
        self.set_hosts("192.0.2.1 bad.test both.test trusted.test\n198.51.100.1 both.test\n")
        (self.folder / "mine.txt").write_text("trusted.test")
        self.start("192.0.2.0/24\n127.0.0.0/8\n", "[[list]]\npath = 'mine.txt'\naction = 'allow'")
        names = ["bad.test", "both.test", "trusted.test", "local.test"]
        self.assertEqual([sealed.status(name) for name in names], [403, 200, 200, 200])
        with (
            socket.create_server(("0.0.0.0", 8084)) as server,
            sealed.tunnel("both.test:8084"),
            server.accept()[0] as sock,
        ):
            self.assertEqual(sock.getsockname()[0], "198.51.100.1")

    def test_a_client_reaches_nothing_more_private_than_itself_and_a_stranger_nothing(self) -> None:
        self.add_addresses("10.0.0.1", "192.0.2.1")
        self.set_hosts("10.0.0.1 lan.test\n")
        self.start(settings="listen = '0.0.0.0:3128'")
        for client, url, status in [
            ("10.0.0.1", "http://lan.test/", "200"),
            ("10.0.0.1", "http://loopback.test/", "403"),
            ("10.0.0.1", "http://lan.test:3128/", "403"),
            ("192.0.2.1", "http://192.0.2.1/", "403"),
        ]:
            self.assertEqual(self.curl("--interface", client, url)[-3:], status, (client, url))

    def test_nine_thousand_tunnels_outlast_a_reload(self) -> None:
        self.start()
        held = [sealed.tunnel() for _ in range(9000)]
        self.reload()
        for sock in held:
            fetch(sock, get("/"))
        self.assertEqual(sealed.status("fine.test"), 200)
        for sock in held:
            sock.close()

    def test_a_full_disk_keeps_the_old_download_takes_a_local_edit_and_leaves_no_litter(self) -> None:
        self.mount_small_state_folder()
        feed, names = self.work / "www/feed.txt", sealed.domains(30_000).read_text()
        feed.write_text("old-feed.test\n")
        self.start("old.test\n", "[[list]]\nurl = 'http://lists.test/files/feed.txt'")
        sealed.wait_until(lambda: sealed.status("old-feed.test") == 403)
        self.bloomgate("block", "mine.test")
        # A start leaves no segments to merge, which would make room after the disk is filled.
        self.stop_proxy()
        self.launch()
        filler = self.fill_state_folder()

        time.sleep(1)  # So that the feed's ETag changes.
        feed.write_text(names)
        (self.folder / "ads.txt").write_text(f"{names}new.test\n")
        for command in (["update"], ["block", "other.test"]):
            with self.assertRaisesRegex(RuntimeError, "No space left"):
                self.bloomgate(*command)
        self.reload()
        self.assertEqual(
            [sealed.status(f"{name}.test") for name in ("old", "old-feed", "mine", "new")], [200, 403, 403, 403]
        )
        sealed.wait_until(lambda: INDEX_NOT_STORED in self.held_back())
        sealed.wait_until(lambda: not list((self.folder / "state").rglob(".draft*")))
        filler.unlink()
        sealed.wait_until(lambda: INDEX_NOT_STORED not in self.held_back())
        self.assertEqual(sealed.status("new.test"), 403)

    def test_a_start_on_a_full_disk_serves_an_edited_list_and_says_what_is_wrong(self) -> None:
        self.mount_small_state_folder()
        self.start("old.test\n")
        self.stop_proxy()
        (self.folder / "ads.txt").write_text(f"{sealed.domains(30_000).read_text()}new.test\n")
        filler = self.fill_state_folder()

        self.launch()
        self.assertEqual([sealed.status("old.test"), sealed.status("new.test")], [200, 403])
        sealed.wait_until(lambda: self.held_back() == [INDEX_NOT_STORED])
        sealed.wait_until(lambda: "No space left" in self.messages())
        filler.unlink()
        sealed.wait_until(lambda: self.held_back() == [])
        self.assertEqual(sealed.status("new.test"), 403)

    def test_another_users_half_written_list_waits_until_it_is_closed(self) -> None:
        self.configure("one.test\ntwo.test\nthree.test\n")
        # That user may not reach the build folder.
        program = Path(shutil.copy(sealed.BLOOMGATE, self.folder))
        self.launch(program, user=NOBODY, group=NOBODY, extra_groups=[])
        hosts = ["one.test", "three.test", "new.test"]
        with (self.folder / "ads.txt").open("w") as half_written:
            half_written.write("new.test\none.test\ntwo.test\n")
            half_written.flush()
            sealed.wait_until(lambda: self.held_back() == ['what="list",list="ads",cause="open-for-writing"'], 10)
            self.assertEqual([sealed.status(host) for host in hosts], [403, 403, 200])
            half_written.write("three.test\n")
        sealed.wait_until(lambda: sealed.status("new.test") == 403, 10)
        self.assertEqual([sealed.status(host) for host in hosts], [403, 403, 403])

    def test_a_name_with_both_families_is_reached_on_whichever_answers(self) -> None:
        self.set_hosts("::1 dual.test\n127.0.0.1 dual.test\n")
        self.start()
        for address, family in (("127.0.0.1", socket.AF_INET), ("::1", socket.AF_INET6)):
            with socket.create_server((address, 8085), family=family) as server, sealed.tunnel("dual.test:8085"):
                with server.accept()[0] as sock:
                    self.assertEqual(sock.getsockname()[0], address)
