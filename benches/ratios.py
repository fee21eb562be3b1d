"""Which peer each case is held against, and the ratios in a table of times."""

import csv
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Case = dict[str, Any]
Row = dict[str, str]
Workloads = dict[str, list[Case]]

COLUMNS = ["gpu", "suite", "case", "peer", "us", "tera_ops_per_s", "tera_bytes_per_s", "kernel"]
OURS = "warpweft-"


@dataclass(frozen=True)
class Contest:
    """Some cases of a suite, against the fastest of `peers` on each."""

    title: str
    suite: str
    against: str
    peers: tuple[str, ...]
    covers: Callable[[Case], bool] = lambda case: True
    charted: bool = True


def is_dense(case: Case) -> bool:
    return len(case["rows"]) == 1


CONTESTS = [
    Contest(
        "Mixture of experts",
        "ragged",
        "CUTLASS grouped",
        ("cutlass-grouped-bf16",),
        lambda c: not is_dense(c),
    ),
    Contest("Dense", "ragged", "cuBLAS", ("cublas-loop-bf16",), is_dense),
    Contest(
        "Groups of any shape",
        "grouped",
        "cuBLAS, grouped or looped",
        ("cublas-grouped-bf16", "cublas-loop-bf16"),
    ),
    Contest("GEMM + softmax", "softmax", "PyTorch, eager or compiled", ("torch-eager", "torch-compile")),
    Contest("GEMM + softmax", "softmax", "cuBLAS's GEMM alone", ("cublas-gemm-alone",), charted=False),
    Contest("W4A4", "w4a4", "cuBLASLt int8", ("cublaslt-int8",)),
    Contest(
        "W4A4, M = 128", "w4a4", "cuBLASLt int8", ("cublaslt-int8",), lambda c: c["m"] == 128, charted=False
    ),
    Contest("W4A16, M up to 16", "w4a16", "cuBLAS bf16", ("cublas-bf16",), lambda c: c["m"] <= 16),
    Contest("W4A16, M = 17 to 255", "w4a16", "cuBLAS bf16", ("cublas-bf16",), lambda c: 16 < c["m"] < 256),
    Contest("W4A16, M from 256", "w4a16", "cuBLAS bf16", ("cublas-bf16",), lambda c: c["m"] >= 256),
]


def needed_peers(suite: str, case: Case) -> set[str]:
    return {peer for c in CONTESTS if c.suite == suite and c.covers(case) for peer in c.peers}


@dataclass(frozen=True)
class Standing:
    """How one of our columns fares in a contest. A ratio is the peer's time over ours."""

    contest: Contest
    side: str
    ratios: dict[str, float]
    cases: int
    absent_peers: set[str]

    @property
    def mean(self) -> float:
        return statistics.geometric_mean(self.ratios.values())

    @property
    def worst(self) -> str:
        return min(self.ratios, key=self.ratios.__getitem__)

    @property
    def caveat(self) -> str:
        """What the mean leaves out, if anything."""
        some_cases = [f"{len(self.ratios)} of {self.cases} cases"] if len(self.ratios) < self.cases else []
        return ", ".join(some_cases + [f"without {peer}" for peer in sorted(self.absent_peers)])


def standings(rows: Iterable[Row], workloads: Workloads) -> list[Standing]:
    times: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for row in rows:
        times[row["suite"], row["case"]][row["peer"]] = float(row["us"])
    sides = sorted({peer for case in times.values() for peer in case if peer.startswith(OURS)})
    found = []
    for contest in CONTESTS:
        names = [case["name"] for case in workloads.get(contest.suite, []) if contest.covers(case)]
        for side in sides:
            ratios, absent = {}, set()
            for name in names:
                us = times[contest.suite, name]
                rivals = [us[peer] for peer in contest.peers if peer in us]
                if rivals and side in us:
                    ratios[name] = min(rivals) / us[side]
                    absent |= set(contest.peers) - set(us)
            if ratios:
                found.append(Standing(contest, side, ratios, len(names), absent))
    return found


def case_line(ours: Row, peers: list[Row]) -> str:
    """Our time on a case, and each peer's as a multiple of it."""
    us, rate = float(ours["us"]), float(ours["tera_ops_per_s"])
    ratios = "".join(f"{float(peer['us']) / us:.2f}x {peer['peer']}  " for peer in peers)
    return f"{ours['suite']:<8}{ours['case']:<18}{us:>10.2f} us {rate:>7.1f} Top/s  {ratios}{ours['kernel']}"


def summary(found: list[Standing]) -> str:
    table = [("cases", "ours", "against", "geometric mean", "worst case", "")]
    for s in found:
        worst = f"{s.ratios[s.worst]:.2f} {s.worst}"
        table.append((s.contest.title, s.side, s.contest.against, f"{s.mean:.2f}", worst, s.caveat))
    widths = [max(map(len, column)) for column in zip(*table)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def read_rows(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        table = csv.DictReader(file)
        if missing := {"gpu", "suite", "case", "peer", "us"} - set(table.fieldnames or []):
            raise ValueError(f"{path} lacks the columns {', '.join(sorted(missing))}")
        rows = []
        for row in table:
            if not (row["us"] or "").replace(".", "", 1).isdecimal() or float(row["us"]) == 0:
                raise ValueError(f"{path}: line {table.line_num}: {row['us']!r} is not a time")
            rows.append({column: (cell or "").removeprefix("'") for column, cell in row.items() if column})
        return rows
