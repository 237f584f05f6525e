"""Other machines: network namespaces, joined by cables to the private network, which plays the internet."""

import itertools
import shutil
import subprocess
from pathlib import Path
from typing import Any

from harness import Case
from rig import sealed
from rig.sealed import BLOOMGATE, Command

SITE, OTHER_SITE, SITE_V6 = "192.0.2.1", "192.0.2.2", "2001:db8::1"
PROXY_USER, APP_USER = 65532, 1000
NUMBERS = itertools.count()


def as_user(user: int) -> list[str]:
    return ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]


def program_for_anyone(case: Case) -> Path:
    return Path(shutil.copy(BLOOMGATE, case.folder / "bloomgate"))


class Host:
    """Its resolver gives every name as SITE, and v6.site.test as SITE_V6."""

    def __init__(self, case: Case) -> None:
        self.case = case
        (case.folder / "resolv.conf").write_text(f"nameserver {SITE}\n")
        script = f"mount --bind {case.folder}/resolv.conf /etc/resolv.conf && ip link set lo up && exec sleep 900"
        self.pid = case.spawn(["unshare", "--net", "--mount", "sh", "-c", script]).pid
        sealed.wait_until(lambda: Path(f"/proc/{self.pid}/comm").read_text() == "sleep\n")
        self.enter: Command = ["nsenter", "-t", self.pid, "--net", "--mount", f"--wd={case.folder}"]

    def run(self, *command: str | Path | int, **options: Any) -> str:
        return sealed.run([*self.enter, *command], **options)

    def shell(self, script: str) -> None:
        self.run("sh", "-ec", script)

    def attempt(self, *command: str | Path | int) -> str:
        """As the app's user. Gives the output, or the exit code of a failure."""
        words = [str(word) for word in (*self.enter, *as_user(APP_USER), "env", f"HOME={self.case.folder}", *command)]
        done = subprocess.run(words, capture_output=True, text=True, check=False, timeout=90)
        return done.stdout if done.returncode == 0 else f"exit {done.returncode}"

    def join_internet(self) -> None:
        cable = f"cable{next(NUMBERS)}"
        sealed.run(["ip", "link", "add", cable, "type", "veth", "peer", "name", "wan", "netns", self.pid])
        self.case.addCleanup(sealed.run, ["ip", "link", "delete", cable])
        for address in (f"{SITE}/24", f"{OTHER_SITE}/24", f"{SITE_V6}/64 nodad"):
            sealed.run(f"ip address add {address} dev {cable}".split())
        sealed.run(["ip", "link", "set", cable, "up"])
        self.shell("""ip address add 192.0.2.10/24 dev wan; ip address add 2001:db8::10/64 nodad dev wan
            ip link set wan up""")
        resolver = f"dnsmasq -k -C /dev/null -z -a {SITE} --no-resolv --no-hosts --pid-file= --local=/#/"
        self.case.spawn(f"{resolver} --address=/v6.site.test/{SITE_V6} --address=/#/{SITE}".split())
        sealed.wait_until(lambda: self.attempt("curl", "-6sfm2", "http://v6.site.test/where") == SITE_V6)

    def route_for(self, guest: "Host") -> None:
        self.shell(f"""ip link add lan type veth peer name eth netns {guest.pid}
            ip address add 10.9.0.1/24 dev lan; ip address add fd09::1/64 nodad dev lan; ip link set lan up
            echo 1 > /proc/sys/net/ipv4/ip_forward; echo 1 > /proc/sys/net/ipv6/conf/all/forwarding""")
        guest.shell("""ip address add 10.9.0.2/24 dev eth; ip address add fd09::2/64 nodad dev eth; ip link set eth up
            ip route add default via 10.9.0.1; ip route add default via fd09::1""")
        sealed.run("ip route add 10.9.0.0/24 via 192.0.2.10".split())
        sealed.run("ip route add fd09::/64 via 2001:db8::10".split())
        sealed.wait_until(lambda: guest.attempt("curl", "-6sfm2", "http://v6.site.test/where") == SITE_V6)
