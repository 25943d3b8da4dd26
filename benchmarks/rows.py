"""The context that every benchmark group receives, and the rows of the results table."""

import json
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from benchmarks.measure import Cost, measure_command

HEADER = "| work | tastemap | compared with | its result | gain | note |\n|---|---|---|---|---|---|"


@dataclass(frozen=True)
class Bench:
    data: Path
    peers: Path
    """The Python interpreter that has the peer libraries."""
    scratch: Path

    @cache  # noqa: B019 - there is one Bench
    def run_peer(self, *arguments: str) -> Cost:
        output = measure_command(
            [self.peers, "-m", "benchmarks.peers", self.data, *arguments]
        ).result
        return Cost(**json.loads(output.splitlines()[-1]))

    def run_tastemap(self, home: str, *arguments: object, **options) -> Cost:
        program = Path(sys.executable).with_name("tastemap")
        return measure_command([program, "--home", self.scratch / home, *arguments], **options)


def format_comparison(work: str, cost: Cost, peer: str, peer_cost: Cost, note: str = "") -> str:
    gain = f"{peer_cost.seconds / cost.seconds:.1f}x"
    return format_row(work, format_cost(cost), peer, format_cost(peer_cost), gain, note)


def format_cost(cost: Cost) -> str:
    seconds = cost.seconds
    time = f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"
    return f"{time}, {cost.peak / 1e9:.2f} GB" if cost.peak > 5e7 else time


def format_row(
    work: str, result: str, peer: str = "", peer_result: str = "", gain: str = "", note: str = ""
) -> str:
    return f"| {work} | {result} | {peer} | {peer_result} | {gain} | {note} |"
