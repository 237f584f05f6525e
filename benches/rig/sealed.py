"""A private network with an origin and a resolver, and the processes that run in it.

`seal()` restarts the calling script in its own namespaces, where only loopback exists and every name
resolves to 127.0.0.1. A rule that fails to match therefore reaches the local origin and nothing else.
It needs root, and Debian's nginx-light, dnsmasq-base, iproute2 and openssl.
"""

import atexit
import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

PROXY_PORT, ADMIN_PORT, ORIGIN_PORT = 3128, 3129, 8080
# The origin on this port wants an empty PROXY header first, so that a tunnel's bytes do not look like HTTP.
OPAQUE_PORT, OPAQUE = 8079, b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0"
TRANSPARENT_PORT, REDIRECTED_CLIENT = 3130, "127.0.0.3"
PROXY_CPU, LOAD_CPU = "0", "1"
BULK_BYTES = 256 << 20
BLOOMGATE = Path(os.environ.get("BLOOMGATE", "target/release/bloomgate")).absolute()

Command = Sequence[str | Path | int]
Process = subprocess.Popen[bytes]


def seal() -> Path:
    """Enter the namespaces, start the resolver and the origin, and return a scratch folder.

    The origin serves the folder's `www` under /files/, and has `site.pem` for https://*.site.test
    and https://*.tracker.test.
    """
    if os.environ.get("RIG_SEALED") != "1":
        flags = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        os.execvpe("unshare", ["unshare", *flags, sys.executable, *sys.argv], {**environment, "RIG_SEALED": "1"})
    work = Path(tempfile.mkdtemp(prefix="rig-"))
    work.chmod(0o777)
    atexit.register(shutil.rmtree, work, ignore_errors=True)
    run(["ip", "link", "set", "lo", "up"])
    Path("/proc/sys/net/ipv4/tcp_tw_reuse").write_text("1")
    Path("/proc/sys/net/ipv4/ip_local_port_range").write_text("10000 65000")
    for name, text in (("resolv.conf", "nameserver 127.0.0.1\nsearch corp.test\n"), ("hosts", "127.0.0.1 localhost\n")):
        (work / name).write_text(text)
        run(["mount", "--bind", work / name, f"/etc/{name}"])
    answers = "--address=/#/127.0.0.1 --local=/#/ --server=/silent.test/127.0.0.1#5353"
    answers += " --local=/absent.test/absent.test.corp.test/"
    resolver = "dnsmasq -k -C /dev/null -z -a 127.0.0.1 --no-resolv --no-hosts --pid-file= --local-ttl=3600"
    answers += " --dns-forward-max=5000"
    spawn(f"{resolver} {answers}".split(), LOAD_CPU)
    _start_origin(work)
    return work


def _start_origin(work: Path) -> None:
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split()
    run([*request, "-subj", "/CN=Rig root", "-keyout", work / "root.key", "-out", work / "root.pem"])
    hosts = "subjectAltName=DNS:*.site.test,DNS:*.tracker.test"
    leaf = f"-subj /CN=site.test -addext {hosts} -addext basicConstraints=CA:FALSE".split()
    issuer: Command = ["-CA", work / "root.pem", "-CAkey", work / "root.key"]
    run([*request, *leaf, *issuer, "-keyout", work / "site.key", "-out", work / "site.pem"])
    (work / "www").mkdir()
    (work / "bulk").write_bytes(os.urandom(1 << 20) * (BULK_BYTES >> 20))
    names = [f"X-Header-{n}" for n in range(11)] + ["Set-Cookie"] * 4
    rich_headers = " ".join(f'add_header {name} "k{n}={"v" * 40}";' for n, name in enumerate(names))
    (work / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {work}/nginx.pid; error_log /dev/null;
        worker_rlimit_nofile 19000; events {{ worker_connections 19000; }}
        http {{ access_log off; sendfile on; keepalive_requests 100000000; keepalive_timeout 600;
          large_client_header_buffers 4 64k; types {{ text/html html; }}
          ssl_certificate {work}/site.pem; ssl_certificate_key {work}/site.key; ssl_protocols TLSv1.2 TLSv1.3;
          server {{ listen {ORIGIN_PORT} backlog=4096; listen 80; listen 443 ssl http2; listen 8443 ssl;
            listen [::]:80; listen [::]:443 ssl http2;
            listen {OPAQUE_PORT} proxy_protocol backlog=4096;
            location /rich/ {{ {rich_headers} default_type text/plain; return 200 "{"x" * 1024}"; }}
            location = /once {{ keepalive_timeout 0; default_type text/plain; return 200 "{"x" * 1024}"; }}
            location = /bulk {{ root {work}; }}
            location /files/ {{ alias {work}/www/; }}
            location /where {{ default_type text/plain; return 200 "$server_addr"; }}
            location /echo {{ default_type text/plain; return 200 "$host $server_protocol $http_cookie"; }}
            location / {{ default_type text/plain; return 200 "{"x" * 1024}"; }} }} }}""")
    spawn(["nginx", "-c", work / "nginx.conf"], LOAD_CPU)
    wait_until(lambda: status("origin.test", port=ORIGIN_PORT) == 200)


def redirect_client() -> None:
    """Sends one client's connections to the transparent port. From then on every connection is tracked, which costs."""
    rule = f"ip saddr {REDIRECTED_CLIENT} meta l4proto tcp redirect to :{TRANSPARENT_PORT}"
    run(["nft", f"table ip rig {{ chain out {{ type nat hook output priority -100; {rule}; }}; }}"])


def run(command: Command, **options: Any) -> str:
    """Run to the end, and return standard output. A failure raises, with standard error."""
    options.setdefault("timeout", 600)
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False, **options)
    if done.returncode != 0:
        raise RuntimeError(f"{command} exited {done.returncode}:\n{done.stdout[-4000:]}{done.stderr[:4000]}")
    return str(done.stdout)


def spawn(command: Command, cpus: str | None = None, **options: Any) -> Process:
    pin = ["taskset", "-c", cpus] if cpus else []
    options.setdefault("stdout", subprocess.DEVNULL)
    options.setdefault("stderr", subprocess.DEVNULL)
    return subprocess.Popen([*pin, *map(str, command)], start_new_session=True, **options)


def stop(process: Process) -> None:
    for pid in family(process.pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    process.wait()


def wait_until(holds: Callable[[], object], seconds: float = 30) -> float:
    """Poll until `holds()` is true, and return how long that took."""
    start = time.monotonic()
    while time.monotonic() - start < seconds:
        with contextlib.suppress(OSError):
            if holds():
                return time.monotonic() - start
        time.sleep(0.002)
    raise TimeoutError(f"not true after {seconds} s")


def read_head(sock: socket.socket) -> bytes:
    head = b""
    while b"\r\n\r\n" not in head:
        chunk = sock.recv(4096)
        if not chunk:
            raise ConnectionError("closed before a whole head")
        head += chunk
    return head


def status(host: str, path: str = "/", port: int = PROXY_PORT, timeout: float = 5) -> int:
    authority = f"{host}:{ORIGIN_PORT}"
    with socket.create_connection(("127.0.0.1", port), timeout) as sock:
        sock.sendall(
            f"GET http://{authority}{path} HTTP/1.1\r\nHost: {authority}\r\nConnection: close\r\n\r\n".encode()
        )
        return int(read_head(sock).split()[1])


def tunnel(authority: str = f"origin0.test:{ORIGIN_PORT}") -> socket.socket:
    sock = socket.create_connection(("127.0.0.1", PROXY_PORT), 10)
    sock.sendall(f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n".encode())
    if read_head(sock).split()[1] != b"200":
        sock.close()
        raise ConnectionError("CONNECT refused")
    return sock


def family(pid: int) -> list[int]:
    found = [pid]
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in children.read_text().split():
                found += family(int(child))
    return found


def cpu_seconds(pid: int) -> float:
    ticks = 0
    for member in family(pid):
        with contextlib.suppress(OSError):
            ticks += sum(map(int, Path(f"/proc/{member}/stat").read_text().rsplit(")", 1)[1].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def memory_mb(pid: int, field: str = "VmRSS") -> float:
    kilobytes = 0
    for member in family(pid):
        with contextlib.suppress(OSError):
            lines = Path(f"/proc/{member}/status").read_text().splitlines()
            kilobytes += sum(int(line.split()[1]) for line in lines if line.startswith(field + ":"))
    return kilobytes / 1024


def domains(count: int, seed: int = 1) -> Path:
    """A file of `count` made-up domains in random order, none a subdomain of another."""
    path = Path(tempfile.gettempdir()) / "rig-lists" / f"{count}-{seed}.txt"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        rng = random.Random(seed)
        parts = [c + v + e for c in "bcdfghklmnprstvwz" for v in "aeiou" for e in ["", "n", "r", "s"]]
        tops = ["com"] * 8 + ["net", "org", "ru", "info", "xyz", "top", "co.uk", "com.br"]
        subs = [""] * 6 + ["ads.", "cdn.", "t.", "a.b."]
        draft = path.with_suffix(".part")
        with draft.open("w") as out:
            for number in range(count):
                label = "".join(rng.choices(parts, k=3))
                out.write(f"{rng.choice(subs)}{label}{number:x}.{rng.choice(tops)}\n")
        draft.rename(path)
    return path
