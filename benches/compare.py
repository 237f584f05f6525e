#!/usr/bin/env python3
"""Measure proxies side by side on the same list and traffic, and print the best of several rounds.

The proxy has one core; the origin and the load have the other. Costs are the proxy's own CPU time,
which moves little when the load is the bottleneck. Run as root, from the project's folder:

    cargo build --release --bins --examples && benches/compare.py bloomgate squid trafficserver haproxy floor
"""

import argparse
import itertools
import os
import shutil
import sys
from pathlib import Path

from rig import sealed
from rig.loads import LOADS, Figures, Job, to_proxy
from rig.peers import PEERS


def measure(name: str, job: Job, domains: Path, loads: list[str]) -> Figures:
    peer, figures = PEERS[name], {}
    shutil.rmtree(job.work / "state/index", ignore_errors=True)
    starts = ["Start, ms", "Start with an index, ms"] if name == "bloomgate" else ["Start, ms"]

    def is_ready() -> bool:
        if peer.speaks_http:
            return sealed.status(job.listed[0], timeout=600) == (403 if peer.filters else 200)
        to_proxy().close()
        return True

    for start in starts:
        process = sealed.spawn(peer.start(job.work, domains), peer.cpus)
        job.name, job.pid = name, process.pid
        try:
            figures[start] = sealed.wait_until(is_ready, 600) * 1e3
            if start == starts[0]:
                figures["Memory at the peak of a start, MB"] = sealed.memory_mb(job.pid, "VmHWM")
            if start == starts[-1]:
                figures["Memory after it, MB"] = sealed.memory_mb(job.pid)
                for load in (load for load in loads if load in peer.loads.split()):
                    try:
                        figures |= LOADS[load](job)
                    except OSError as error:
                        print(f"{name} failed {load}: {error}", file=sys.stderr)
                figures["Memory after the loads, MB"] = sealed.memory_mb(job.pid)
        finally:
            sealed.stop(process)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("proxies", nargs="+", choices=PEERS)
    parser.add_argument("--rules", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--loads", default=",".join(LOADS))
    parser.add_argument("--seconds", type=int, default=3, help="length of each load")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    work = sealed.seal()
    os.sched_setaffinity(0, {int(sealed.LOAD_CPU)})
    if any("transparent" in PEERS[name].loads for name in options.proxies):
        sealed.redirect_client()
    domains = sealed.domains(options.rules, options.seed)
    with domains.open() as lines:
        listed = [line.strip() for line in itertools.islice(lines, 0, None, max(options.rules // 20_000, 1))]
    best: dict[str, Figures] = {}
    for name in options.proxies * options.rounds:
        for figure, value in measure(
            name, Job(work, listed, options.seconds), domains, options.loads.split(",")
        ).items():
            row = best.setdefault(figure, {})
            row[name] = min(value, row.get(name, value))
    print(f"| | {' | '.join(options.proxies)} |\n|{' --- |' * (len(options.proxies) + 1)}")
    for figure, row in best.items():
        cells = (f"{row[name]:,.{0 if row[name] >= 100 else 1}f}" if name in row else "" for name in options.proxies)
        print(f"| {figure} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
