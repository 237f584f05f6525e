#!/usr/bin/env python3
"""Time `check` and `squid-helper` through a pipe beside squidGuard, and index builds by size.

With BLOOMGATE_CORPUS set, published lists are tried too. Nothing here opens a socket.
Run from the project's folder, after `cargo build --release`.
"""

import argparse
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from rig.sealed import BLOOMGATE, Command, domains, run

LINES = 1_000_000


def timed(command: Command, source: Path) -> tuple[float, float, list[bytes]]:
    """Seconds, peak memory in MB, and the output's lines."""
    with source.open("rb") as lines, tempfile.TemporaryFile() as out, tempfile.NamedTemporaryFile("r") as peak:
        # GNU time's child starts small. Ours would inherit this process's peak.
        measured = ["taskset", "-c", "0", "time", "-qo", peak.name, "-f", "%M", *map(str, command)]
        start = time.monotonic()
        with subprocess.Popen(["cat"], stdin=lines, stdout=subprocess.PIPE) as feeder:
            subprocess.run(measured, stdin=feeder.stdout, stdout=out, stderr=subprocess.DEVNULL, check=False)
        seconds = time.monotonic() - start
        out.seek(0)
        return seconds, int(peak.read()) / 1024, out.read().splitlines()


def verdicts(work: Path, listed: Path, paths: list[str]) -> None:
    """Half of the lines have a listed host, and the others one that differs from it by a letter."""
    names, rng = listed.read_text().split(), random.Random(2)
    hosts = (rng.choice(names) + ("" if n % 2 else "q") for n in range(LINES))
    urls = [f"http://{host}/{rng.choice(paths)}" for host in hosts]
    print(f"{len(names):,} domains, and URLs of {sum(map(len, urls)) // LINES} bytes:")
    (work / "urls").write_text("".join(f"{url}\n" for url in urls))
    (work / "squid").write_text("".join(f"{url} 10.0.0.1/- - GET myip=10.0.0.2 myport=3128\n" for url in urls))
    (work / "domains").write_text(listed.read_text())
    (work / "guard.conf").write_text(
        f"dbhome {work}\nlogdir {work}\ndest listed {{\n domainlist domains\n}}\n"
        "acl {\n default {\n pass !listed all\n redirect http://blocked.invalid/\n }\n}\n"
    )
    run(["squidGuard", "-c", work / "guard.conf", "-C", "all"])
    run([BLOOMGATE, "compile", "--list", listed])
    contenders: list[tuple[str, Command, str, bytes]] = [
        ("check", [BLOOMGATE, "check", "--list", listed], "urls", b"block"),
        ("squid-helper", [BLOOMGATE, "squid-helper", "--list", listed], "squid", b"OK"),
        ("squidGuard", ["squidGuard", "-c", work / "guard.conf"], "squid", b"OK"),
    ]
    best: dict[str, float] = {}
    for name, command, source, mark in contenders * 3:
        seconds, _, answers = timed(command, work / source)
        if abs(sum(answer.startswith(mark) for answer in answers) - LINES // 2) > LINES // 100:
            raise RuntimeError(f"{name} did not block half of the lines")
        best[name] = min(seconds, best.get(name, seconds))
    for name, seconds in best.items():
        print(f"{name}: {seconds * 1e6 / LINES:.2f} µs a line, {best['squidGuard'] / seconds:.1f}x squidGuard")


def published(work: Path, corpus: Path) -> None:
    """Real lists, with the paths of real requests. squidGuard cuts a line at 4 KB."""
    requests = (corpus / "benign/browser-requests.txt").read_text().split()
    paths = [url.split("/", 3)[-1] for url in requests if len(url) < 2000]
    for name in ("domains/hagezi-light.txt", "squidguard/blacklists/games/domains"):
        lines = (corpus / name).read_text().splitlines()
        (work / "real.txt").write_text("".join(f"{line}\n" for line in lines if line[-1:].isalpha() and line[0] != "#"))
        verdicts(work, work / "real.txt", paths)


def build(rules: int) -> None:
    seconds, peak, output = timed([BLOOMGATE, "compile", "--list", domains(rules, seed=2)], Path(os.devnull))
    print(f"{seconds:.2f} s, {peak:.0f} MB at the peak: {output[0].decode()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--builds", default="1000000,10000000", help="sizes of the lists to build")
    sizes = parser.parse_args().builds
    with tempfile.TemporaryDirectory() as work:
        os.environ["BLOOMGATE_STATE_DIR"] = f"{work}/state"
        verdicts(Path(work), domains(LINES), [f"assets/{n}/app.js" for n in range(1000)])
        if corpus := os.environ.get("BLOOMGATE_CORPUS"):
            published(Path(work), Path(corpus))
        for rules in sizes.split(","):
            build(int(rules))


if __name__ == "__main__":
    main()
