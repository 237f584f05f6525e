#!/usr/bin/env python3
"""The proxy's memory with large lists of patterns: after denials, and during a reload. Run as root."""

import signal
import time
import zlib
from pathlib import Path

from rig import sealed
from rig.peers import bloomgate

# A rule's shape, how many there are, and a URL that one of them blocks.
LISTS = [
    ("{host}/{word}/bin.exe", 100_000, "{host}/{word}/bin.exe"),
    ("||{host}/{word}/bin.exe^$all", 100_000, "{host}/{word}/bin.exe"),
    ("{word}*.cloud.test", 1_000_000, "{word}1.cloud.test/"),
    ("||{host}/*/{word}.js", 1_000_000, "{host}/a/{word}.js"),
    ("/{word}/*.gif$all", 1_000_000, "any.test/{word}/a.gif"),
]
DENIALS = 5000


def measure(work: Path, shape: str, count: int, blocked: str) -> None:
    hosts = sealed.domains(count).read_text().split()
    fields = [{"host": host, "word": f"w{zlib.crc32(host.encode()):08x}"} for host in hosts]
    text = "".join(shape.format(**each) + "\n" for each in fields)
    command = bloomgate(work, sealed.domains(1))
    (work / "bloomgate.txt").write_text(text)

    def is_denied(each: dict[str, str]) -> bool:
        host, path = blocked.format(**each).split("/", 1)
        return sealed.status(host, f"/{path}", timeout=120) == 403

    process = sealed.spawn(command, sealed.PROXY_CPU)
    try:
        start = sealed.wait_until(lambda: is_denied(fields[0]), 120)
        if not all(is_denied(each) for each in fields[:: count // DENIALS]):
            raise RuntimeError(f"{shape} let a listed URL through")
        time.sleep(3)
        serving = sealed.memory_mb(process.pid)
        added = {"host": "added.test", "word": "wadded"}
        (work / "bloomgate.txt").write_text(shape.format(**added) + text[text.index("\n") :])
        process.send_signal(signal.SIGHUP)
        sealed.wait_until(lambda: is_denied(added), 120)
        peak = sealed.memory_mb(process.pid, "VmHWM")
        print(f"| {count:,} of `{shape}` | {start:.1f} s | {serving:.1f} MB | {peak:.0f} MB |", flush=True)
    finally:
        sealed.stop(process)


if __name__ == "__main__":
    folder = sealed.seal()
    print("| rules | first start | memory | at the peak of a reload |\n| --- | --- | --- | --- |")
    for row in LISTS:
        measure(folder, *row)
