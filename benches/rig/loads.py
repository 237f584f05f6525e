"""The traffic that a proxy is measured under. Each load returns figures for which lower is better."""

import contextlib
import itertools
import json
import os
import re
import signal
import socket
import ssl
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from . import sealed
from .sealed import BULK_BYTES, OPAQUE, OPAQUE_PORT, ORIGIN_PORT, PROXY_PORT, read_head

BROWSER = (
    r"User-Agent: Mozilla/5.0 (X11; Linux x86_64) Gecko/20100101 Firefox/140.0\r\nAccept: */*\r\n"
    r"Accept-Language: en-US,en;q=0.5\r\nAccept-Encoding: gzip, deflate\r\n"
)
IP_BIND_ADDRESS_NO_PORT = 24
ORIGINS = [f"origin{n}.test" for n in range(20)]
ORIGIN_URL = f"http://origin0.test:{ORIGIN_PORT}"

Figures = dict[str, float]


@dataclass
class Job:
    work: Path
    listed: list[str]
    seconds: int
    name: str = ""
    pid: int = 0


def get(target: str, host: str = f"origin0.test:{ORIGIN_PORT}") -> bytes:
    return f"GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()


def to_proxy() -> socket.socket:
    return socket.create_connection(("127.0.0.1", PROXY_PORT), 10)


def opaque_tunnel() -> socket.socket:
    return sealed.tunnel(f"origin0.test:{OPAQUE_PORT}")


def fetch(sock: socket.socket, request: bytes, length: int = 1024) -> None:
    sock.sendall(request)
    head, body = read_head(sock).split(b"\r\n\r\n", 1)
    if head.split()[1] != b"200":
        raise ConnectionError(head.decode())
    left, buffer = length - len(body), bytearray(min(length, 1 << 20))
    while left > 0:
        got = sock.recv_into(buffer)
        if not got:
            raise ConnectionError("the body was cut short")
        left -= got


def wrk(
    job: Job, hosts: list[str], allowed: bool, headers: str = "", connections: int = 64, folder: str = "assets"
) -> tuple[float, float]:
    """Returns µs of CPU for a request, and the 99th percentile of latency in ms."""
    script = job.work / "load.lua"
    script.write_text(f"""
        local hosts, all, turn = {{{",".join(map(json.dumps, hosts))}}}, {{}}, 0
        for i = 1, 20000 do
          local host = hosts[i % #hosts + 1] .. ":{ORIGIN_PORT}"
          all[i] = "GET http://" .. host .. "/{folder}/" .. i .. "/app.js?v=" .. i * 7919 ..
                   " HTTP/1.1\\r\\nHost: " .. host .. "\\r\\n{BROWSER}{headers}\\r\\n"
        end
        request = function() turn = turn % #all + 1 return all[turn] end
        done = function(_, latency) print("p99 " .. latency:percentile(99)) end""")
    command = ["wrk", "-t1", f"-c{connections}", "-s", str(script), f"http://127.0.0.1:{PROXY_PORT}"]
    sealed.run([*command, "-d1"])
    before = sealed.cpu_seconds(job.pid)
    report = sealed.run([*command, f"-d{job.seconds}"])
    spent = sealed.cpu_seconds(job.pid) - before
    done, refused, p99 = (
        sum(map(int, re.findall(pattern, report)))
        for pattern in (r"(\d+) requests in", r"responses: (\d+)", r"p99 (\d+)")
    )
    if refused != (0 if allowed else done):
        raise ConnectionError(f"{refused} of {done} requests were refused")
    return spent * 1e6 / done, p99 / 1e3


def cpu_for_each(job: Job, once: Callable[[], None], threads: int = 1) -> float:
    """Repeat `once` for the job's time, and return the proxy's seconds of CPU for each."""

    def repeat(_: int) -> int:
        done, end = 0, time.monotonic() + job.seconds
        while time.monotonic() < end:
            once()
            done += 1
        return done

    before = sealed.cpu_seconds(job.pid)
    with ThreadPoolExecutor(threads) as pool:
        done = sum(pool.map(repeat, range(threads)))
    return (sealed.cpu_seconds(job.pid) - before) / done


def memory_for_each(job: Job, connect: Callable[[], socket.socket], request: bytes, rest: float) -> float:
    before, held = sealed.memory_mb(job.pid), []
    for _ in range(4000):
        held.append(connect())
        fetch(held[-1], request)
    time.sleep(rest)
    grown = sealed.memory_mb(job.pid) - before
    for sock in held:
        sock.close()
    return grown * 1024 / len(held)


def one_request(connect: Callable[[], socket.socket], request: bytes, length: int = 1024) -> Callable[[], None]:
    def once() -> None:
        with connect() as sock:
            fetch(sock, request, length)

    return once


def idle(job: Job) -> Figures:
    return {"Idle tunnel, KB": memory_for_each(job, opaque_tunnel, OPAQUE + get("/"), 0)}


def keepalive(job: Job) -> Figures:
    return {"Idle keep-alive client, KB": memory_for_each(job, to_proxy, get(f"{ORIGIN_URL}/"), 6)}


def forward(job: Job) -> Figures:
    return dict(zip(("Forwarded request, µs", "Its 99th percentile, ms"), wrk(job, ORIGINS, True), strict=True))


def deny(job: Job) -> Figures:
    # wrk cannot tell 403 from 503.
    if any(sealed.status(host) != 403 for host in job.listed[:50]):
        raise ConnectionError("a listed host was not denied")
    return {"Denial, µs": wrk(job, job.listed, False)[0]}


def single(job: Job) -> Figures:
    return {"Request on a new connection, µs": wrk(job, ORIGINS, True, r"Connection: close\r\n")[0]}


def hosts(job: Job) -> Figures:
    return {"Request among 4,000 hosts, µs": wrk(job, [f"origin{n}.test" for n in range(4000)], True)[0]}


def crowd(job: Job) -> Figures:
    return {"Request among 1,000 connections, µs": wrk(job, ORIGINS, True, connections=1000)[0]}


def rich(job: Job) -> Figures:
    cookies = "Cookie: " + "; ".join(f"k{n}={'v' * 40}" for n in range(8)) + r"\r\n"
    return {"Request with cookies and 20 response headers, µs": wrk(job, ORIGINS, True, cookies, folder="rich")[0]}


def names(job: Job) -> Figures:
    """Each request needs a lookup and a new connection, which the origin then closes."""
    numbers = itertools.count(time.monotonic_ns())
    held = threading.local()

    def once() -> None:
        if not hasattr(held, "sock"):
            held.sock = to_proxy()
        host = f"new{next(numbers)}.test:{ORIGIN_PORT}"
        fetch(held.sock, get(f"http://{host}/once", host))

    return {"Request to a name not yet resolved, µs": cpu_for_each(job, once, 16) * 1e6}


def connect(job: Job) -> Figures:
    once = one_request(opaque_tunnel, OPAQUE + get("/"))
    return {"Tunnel opened, used and closed, µs": cpu_for_each(job, once, 16) * 1e6}


def socks(job: Job) -> Figures:
    def opened() -> socket.socket:
        sock, name = to_proxy(), b"origin0.test"
        sock.sendall(b"\5\1\0")
        sock.recv(2, socket.MSG_WAITALL)
        sock.sendall(b"\5\1\0\3" + bytes([len(name)]) + name + OPAQUE_PORT.to_bytes(2))
        if sock.recv(10, socket.MSG_WAITALL)[:2] != b"\5\0":
            raise ConnectionError("SOCKS5 refused")
        return sock

    return {"The same by SOCKS5, µs": cpu_for_each(job, one_request(opened, OPAQUE + get("/")), 16) * 1e6}


def redirected(port: int) -> socket.socket:
    sock = socket.socket()
    sock.setsockopt(socket.IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1)
    sock.settimeout(10)
    sock.bind((sealed.REDIRECTED_CLIENT, 0))
    sock.connect(("127.0.0.1", port))
    return sock


def transparent(job: Job) -> Figures:
    once = one_request(lambda: redirected(OPAQUE_PORT), OPAQUE + get("/"))
    return {"The same, transparent, µs": cpu_for_each(job, once, 16) * 1e6}


def connect_http(job: Job) -> Figures:
    return {"Tunnel with one plain request, µs": cpu_for_each(job, one_request(sealed.tunnel, get("/")), 16) * 1e6}


def transparent_http(job: Job) -> Figures:
    once = one_request(lambda: redirected(ORIGIN_PORT), get("/"))
    return {"Transparent connection with one plain request, µs": cpu_for_each(job, once, 16) * 1e6}


def bulk(job: Job) -> Figures:
    once = one_request(opaque_tunnel, OPAQUE + get("/bulk"), BULK_BYTES)
    return {"Tunnelled GB, ms": cpu_for_each(job, once) * 1e12 / BULK_BYTES}


def stall_downloads(count: int) -> list[socket.socket]:
    """The kernel's buffers are kept small, so that the flood fits in this machine's memory."""
    for name in ("tcp_rmem", "tcp_wmem"):
        Path(f"/proc/sys/net/ipv4/{name}").write_text("4096 65536 131072")
    held = []
    for _ in range(count):
        held.append(to_proxy())
        held[-1].sendall(get(f"{ORIGIN_URL}/bulk"))
    time.sleep(3)
    Path("/proc/sys/net/ipv4/tcp_rmem").write_text("4096 131072 6291456")
    Path("/proc/sys/net/ipv4/tcp_wmem").write_text("4096 16384 4194304")
    return held


def stalled(job: Job) -> Figures:
    time.sleep(4)
    before, held = sealed.memory_mb(job.pid), stall_downloads(1000)
    each = (sealed.memory_mb(job.pid) - before) * 1024 / len(held)
    for sock in held:
        sock.close()
    time.sleep(15)
    return {"Stalled download, KB": each, "Still held 15 s after them, MB": sealed.memory_mb(job.pid) - before}


def flood(job: Job) -> Figures:
    held, refused = stall_downloads(5000), 0
    if sealed.run(["curl", "-sm2", f"http://127.0.0.1:{sealed.ADMIN_PORT}/healthz"]) != "ok\n":
        raise ConnectionError("the health check failed")
    for sock in held:
        with sock, contextlib.suppress(ConnectionResetError):
            refused += sock.recv(12).endswith(b"503")
    return {"Peak with 5,000 stalled clients, MB": sealed.memory_mb(job.pid, "VmHWM"), "Of those, given 503": refused}


def download(job: Job) -> Figures:
    once = one_request(to_proxy, get(f"{ORIGIN_URL}/bulk"), BULK_BYTES)
    return {"Downloaded GB, ms": cpu_for_each(job, once) * 1e12 / BULK_BYTES}


def upload(job: Job) -> Figures:
    def take(server: socket.socket) -> None:
        with server.accept()[0] as sock:
            left, buffer = BULK_BYTES - len(read_head(sock).split(b"\r\n\r\n", 1)[1]), bytearray(1 << 20)
            while left > 0 and (got := sock.recv_into(buffer)):
                left -= got
            sock.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")

    def once() -> None:
        with (
            socket.create_server(("127.0.0.1", 8081)) as server,
            to_proxy() as sock,
            (job.work / "bulk").open("rb") as body,
        ):
            threading.Thread(target=take, args=(server,), daemon=True).start()
            host = "origin0.test:8081"
            sock.sendall(
                f"PUT http://{host}/ HTTP/1.1\r\nHost: {host}\r\nContent-Length: {BULK_BYTES}\r\n\r\n".encode()
            )
            sock.sendfile(body)
            fetch(sock, b"", 0)

    return {"Uploaded GB, ms": cpu_for_each(job, once) * 1e12 / BULK_BYTES}


def add_rule(job: Job, file: str) -> str:
    added = f"added{time.monotonic_ns()}.test"
    with (job.work / file).open("a") as listed:
        listed.write(f".{added}\n")
    os.kill(job.pid, signal.SIGHUP)
    return added


def reload(job: Job) -> Figures:
    """Add a rule to a small list, or to Squid's only one, and send SIGHUP."""
    added, failed, code = add_rule(job, "squid.txt" if job.name == "squid" else "small.txt"), 0, 0
    start = time.monotonic()
    while code != 403 and time.monotonic() - start < 600:
        try:
            code = sealed.status(added, timeout=600)
        except OSError:
            code = 0
        failed += code not in (200, 403)
        time.sleep(0.002)
    return {"New rule in force after, ms": (time.monotonic() - start) * 1e3, "Requests failed meanwhile": failed}


def rebuild(job: Job) -> Figures:
    """Forwarding while the large list is rebuilt without pause, on the proxy's one core."""
    is_done = threading.Event()

    def keep_editing() -> None:
        while not is_done.is_set():
            added = add_rule(job, "bloomgate.txt")
            while sealed.status(added) != 403:
                time.sleep(0.02)

    with ThreadPoolExecutor(1) as pool:
        editing = pool.submit(keep_editing)
        try:
            return {"99th percentile during rebuilds, ms": wrk(job, ORIGINS, True)[1]}
        finally:
            is_done.set()
            editing.result()


def secure(job: Job) -> Callable[[], socket.socket]:
    context = ssl.create_default_context(cafile=job.work / "state/ca.pem")
    return lambda: context.wrap_socket(sealed.tunnel("www.site.test:443"), server_hostname="www.site.test")


def inspected(job: Job) -> Figures:
    open_one = secure(job)
    held = [open_one() for _ in range(64)]

    def one_on_each() -> None:
        for sock in held:
            sock.sendall(get("/page", "www.site.test"))
        for sock in held:
            fetch(sock, b"")

    return {"Inspected request, µs": cpu_for_each(job, one_on_each) * 1e6 / len(held)}


def handshake(job: Job) -> Figures:
    once = one_request(secure(job), get("/page", "www.site.test"))
    return {"Inspected connection with one request, µs": cpu_for_each(job, once, 8) * 1e6}


MEMORY = idle, keepalive, stalled, flood
REQUESTS = forward, crowd, rich, deny, single, hosts, names, download, upload
TUNNELS = connect, socks, transparent, connect_http, transparent_http, bulk
LOADS = {load.__name__: load for load in (*MEMORY, *REQUESTS, *TUNNELS, reload, rebuild, inspected, handshake)}
