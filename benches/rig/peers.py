"""How to start each proxy on a list of domains, with no cache and, unless it says so, no access log."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .sealed import (
    ADMIN_PORT,
    BLOOMGATE,
    OPAQUE_PORT,
    ORIGIN_PORT,
    PROXY_CPU,
    PROXY_PORT,
    TRANSPARENT_PORT,
    Command,
    run,
)

HTTP = "forward crowd rich deny single hosts names download upload keepalive"
TUNNELS = "idle connect bulk"
INSPECTED = "inspected handshake"


@dataclass
class Peer:
    start: Callable[[Path, Path], Command]
    loads: str
    filters: bool = True
    cpus: str = PROXY_CPU
    speaks_http: bool = True


def own_list(work: Path, domains: Path, name: str, prefix: str = "") -> Path:
    """The domains in one proxy's syntax, written once so that a second start finds the file untouched."""
    target = work / f"{name}.txt"
    if not target.exists():
        with domains.open() as lines, target.open("w") as out:
            out.writelines(prefix + line for line in lines)
    return target


def bloomgate(work: Path, domains: Path, settings: str = "", access: str = "off") -> Command:
    (work / "small.txt").write_text("www.site.test/forbidden\n" if "inspect" in settings else "")
    (work / "bloomgate.toml").write_text(f"""
        state_dir = "state"
        log = {{ access = "{access}", file = "access.log" }}
        {settings}
        [[list]]
        path = "{own_list(work, domains, "bloomgate")}"
        [[list]]
        path = "small.txt"
        """)
    return [BLOOMGATE, "run", "--config", work / "bloomgate.toml"]


def bloomgate_with_dashboard(work: Path, domains: Path) -> Command:
    """The client is in the last of 50 groups, and the log view is asked for as a browser asks for it."""
    ranges = [f"10.{n}.0.0/16" for n in range(49)] + ["127.0.0.1"]
    command = bloomgate(work, domains, "\n".join(f"[[group]]\nname = '{each}'\nclients = '{each}'" for each in ranges))
    header = f"Authorization: Bearer $(cat {work}/state/admin-token)"
    poll = f'curl -s -H "{header}" http://127.0.0.1:{ADMIN_PORT}/api/overview http://127.0.0.1:{ADMIN_PORT}/api/log'
    # The poller is orphaned, so that its time does not count as the proxy's. It ends with the proxy.
    return ["sh", "-c", f"( (while sleep 2 && taskset -c 1 {poll}; do :; done) & ); exec {' '.join(map(str, command))}"]


def bloomgate_in_sidecar(work: Path, domains: Path) -> Command:
    """It sees a cgroup with the sidecar's limit. Nothing enforces that, so the peak shows whether it keeps to it."""
    command = " ".join(map(str, bloomgate(work, domains)))
    limit = f"mount -t tmpfs tmpfs /sys/fs/cgroup && echo {192 << 20} > /sys/fs/cgroup/memory.max"
    return ["unshare", "--mount", "sh", "-c", f"{limit} && exec {command}"]


def bloomgate_transparent(work: Path, domains: Path) -> Command:
    return bloomgate(work, domains, f"listener = [{{ address = '{TRANSPARENT_PORT}', kind = 'transparent' }}]")


def squid_intercepting(work: Path, domains: Path) -> Command:
    return squid(work, domains, settings=f"http_port 127.0.0.1:{TRANSPARENT_PORT} intercept")


def dante(work: Path, _domains: Path) -> Command:
    """A SOCKS server with no list at all."""
    (work / "danted.conf").write_text(f"""
internal: 127.0.0.1 port = {PROXY_PORT}
external: 127.0.0.1
socksmethod: none
client pass {{ from: 0/0 to: 0/0 }}
socks pass {{ from: 0/0 to: 0/0 }}
""")
    return ["danted", "-f", work / "danted.conf", "-p", work / "danted.pid"]


def authority(work: Path) -> Path:
    run([BLOOMGATE, "ca", "init", "--config", "/dev/null"], env={"BLOOMGATE_STATE_DIR": str(work / "state")})
    return work / "state"


def bloomgate_inspecting(work: Path, domains: Path) -> Command:
    authority(work)
    return bloomgate(work, domains, 'inspect = { mode = "listed", extra_roots = "root.pem" }')


def squid(work: Path, domains: Path, port_options: str = "", settings: str = "") -> Command:
    (work / "squid.conf").write_text(f"""
http_port 127.0.0.1:{PROXY_PORT} {port_options}
acl listed dstdomain "{own_list(work, domains, "squid", ".")}"
http_access deny listed
{settings}
http_access allow all
cache deny all
cache_mem 0
access_log none
cache_log {work}/squid.log
pid_filename none
pinger_enable off
visible_hostname bench
max_filedescriptors 19000
""")
    return ["squid", "-N", "-f", work / "squid.conf"]


def squid_bumping(work: Path, domains: Path) -> Command:
    """Needs Debian's squid-openssl. It signs with the same CA as bloomgate."""
    (work / "bump.pem").write_text("".join((authority(work) / name).read_text() for name in ("ca.pem", "ca-key.pem")))
    settings = f"""sslcrtd_program /usr/lib/squid/security_file_certgen
tls_outgoing_options cafile={work}/root.pem
acl first at_step SslBump1
ssl_bump peek first
ssl_bump bump all"""
    return squid(work, domains, f"ssl-bump tls-cert={work}/bump.pem generate-host-certificates=on", settings)


def trafficserver(_work: Path, _domains: Path) -> Command:
    """A forward proxy with no list at all: the fastest general peer, doing less work."""
    settings = f"""HTTP_SERVER_PORTS={PROXY_PORT}:ip-in=127.0.0.1 URL_REMAP_REMAP_REQUIRED=0 REVERSE_PROXY_ENABLED=0
        HTTP_CACHE_HTTP=0 LOG_LOGGING_ENABLED=0 HTTP_CONNECT_PORTS={OPAQUE_PORT} EXEC_THREAD_AUTOCONFIG=0
        EXEC_THREAD_LIMIT=1 EXEC_THREAD_AFFINITY=0 NET_CONNECTIONS_THROTTLE=18000"""
    Path("/run/trafficserver").mkdir(exist_ok=True)
    shutil.chown("/run/trafficserver", "trafficserver")
    return ["env", *(f"PROXY_CONFIG_{setting}" for setting in settings.split()), "traffic_server"]


def haproxy(work: Path, domains: Path) -> Command:
    """A reverse proxy to one fixed origin with exact-host matching: a reference for the data path."""
    (work / "haproxy.cfg").write_text(f"""
global
  nbthread 1
  maxconn 6000
defaults
  mode http
  timeout connect 5s
  timeout client 60s
  timeout server 60s
  http-reuse always
listen bench
  bind 127.0.0.1:{PROXY_PORT}
  http-request return status 403 content-type text/plain string no if {{ hdr(host),field(1,:) -m str -f {domains} }}
  server origin 127.0.0.1:{ORIGIN_PORT}
""")
    return ["haproxy", "-db", "-f", work / "haproxy.cfg"]


PEERS = {
    "bloomgate": Peer(bloomgate, f"{TUNNELS} socks {HTTP} reload rebuild stalled"),
    "bloomgate-transparent": Peer(bloomgate_transparent, "connect socks transparent connect_http transparent_http"),
    "bloomgate-192-mib": Peer(bloomgate_in_sidecar, "flood"),
    "bloomgate-logging": Peer(lambda work, domains: bloomgate(work, domains, access="all"), "forward deny"),
    "bloomgate-dashboard": Peer(bloomgate_with_dashboard, "forward deny"),
    "bloomgate-2-workers": Peer(bloomgate, "forward deny", cpus="0,1"),
    "bloomgate-inspecting": Peer(bloomgate_inspecting, INSPECTED),
    "squid": Peer(squid, f"{TUNNELS} {HTTP} reload"),
    "squid-intercepting": Peer(squid_intercepting, "connect connect_http transparent_http"),
    "dante": Peer(dante, "socks", filters=False, speaks_http=False),
    "squid-bumping": Peer(squid_bumping, INSPECTED),
    "trafficserver": Peer(trafficserver, f"{TUNNELS} {HTTP.replace('deny', '')}", filters=False),
    "haproxy": Peer(haproxy, "forward crowd rich deny single download keepalive"),
    "bare-hyper": Peer(lambda _work, _domains: [BLOOMGATE.parent / "examples/bare-hyper"], "forward crowd rich deny"),
    "floor": Peer(lambda _work, _domains: [BLOOMGATE.parent / "examples/floor"], "forward crowd deny"),
}
