#!/usr/bin/env python3
"""Times warpweft and its peers alternately, case by case, on one GPU. Prints the ratios and draws the chart.

One `warpweft bench --paced` process serves the whole run. It uses the GPU only in the turns that this
script gives it, and checks a result or makes up the next operands while the peers have theirs.
"""

import argparse
import csv
import importlib
import itertools
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import IO

import chart
from ratios import (
    COLUMNS,
    Case,
    Row,
    Workloads,
    case_line,
    needed_forms,
    needed_peers,
    read_rows,
    standings,
    summary,
)

HERE = Path(__file__).resolve().parent


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--suite", metavar="NAMES", help="run only these suites")
    add("--case", metavar="NAMES", help="run only these cases")
    add(
        "--type",
        metavar="TYPES",
        help="our types, as in bf16,f16,w4a16,fp8,mxfp4; the peers keep theirs (default: each target's)",
    )
    add("--also", metavar="CASE:FORM", help="more forms for single cases, as in vocab-llama:logsumexp")
    add(
        "--peers",
        metavar="NAMES",
        help="time these peers, or all, or none (default: those that the ratios need)",
    )
    add("--warpweft", metavar="PATH", help="a built warpweft command (default: cargo builds one)")
    add("--backend", default="cuda", help="our backend (default: cuda)")
    add("--workloads", metavar="FILE", type=Path, default=HERE / "workloads.json")
    add("--output", metavar="FILE.csv", type=Path, default=Path("comparison.csv"))
    add("--chart", metavar="FILE.svg", type=Path, help="where the chart goes (default: beside the CSV)")
    add("--redraw", metavar="FILE.csv", type=Path, help="time nothing; print and draw this earlier table")
    add("--peer-module", metavar="NAME", default="peers", help="the Python module that times the peers")
    return parser.parse_args()


def forms_for_targets(arguments: argparse.Namespace, workloads: Workloads) -> list[str]:
    """What the chosen cases must run besides bf16, so that every contest has its figures."""

    def is_chosen(name: str, names: str | None) -> bool:
        return not names or name in map(str.strip, names.split(","))

    return [
        f"--also={case['name']}:{form}"
        for suite, cases in workloads.items()
        for case in cases
        if is_chosen(suite, (arguments.suite or "").lower()) and is_chosen(case["name"], arguments.case)
        for form in sorted(needed_forms(suite, case) - {"bf16"})
    ]


def start_bench(arguments: argparse.Namespace, workloads: Workloads) -> subprocess.Popen[str]:
    cargo = ["cargo", "run", "--release", f"--manifest-path={HERE.parent / 'Cargo.toml'}", "--"]
    command = [arguments.warpweft] if arguments.warpweft else cargo
    command += ["bench", str(arguments.workloads), "--paced"]
    command += [
        f"--{flag}={value}"
        for flag in ("backend", "suite", "case", "type", "also")
        if (value := getattr(arguments, flag))
    ]
    command += [] if arguments.type else forms_for_targets(arguments, workloads)
    # Our host work must leave cores for the peers, or a late launch would count against them.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    environment = {"RAYON_NUM_THREADS": str(max(1, cores - 2)), **os.environ}
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8", env=environment
    )


class Comparison:
    """The rows of a run, each written out as soon as it is known."""

    def __init__(
        self, out: IO[str], workloads: Workloads, peers: ModuleType | None, wanted: str | None
    ) -> None:
        self.out, self.workloads, self.peers, self.wanted = out, workloads, peers, wanted
        self.table = csv.DictWriter(out, COLUMNS, lineterminator="\n")
        self.table.writeheader()
        self.rows: list[Row] = []
        self.peer_rows: dict[tuple[str, str], list[Row]] = {}
        self.complete = True

    def follow(self, events: Iterable[str], answers: IO[str]) -> None:
        """Answers `bench` until it ends. A `ready` is read only after the peers have left the GPU."""
        for line in events:
            event = json.loads(line)
            key = event.get("suite"), event.get("case")
            if event["event"] == "ready":
                print("go", file=answers, flush=True)
            elif event["event"] == "released" and key not in self.peer_rows:
                self.peer_rows[key] = self.time_peers(*key)
            elif event["event"] == "timed":
                row = event["row"]
                if event["form"] != "bf16":
                    row["peer"] += f"-{event['form']}"
                self.add(row)
                print(case_line(row, self.peer_rows[key]), flush=True)
                if event["form"].endswith("logsumexp"):
                    case = self.case(*key)
                    share = event["workspace"] / (2 * case["batch"] * case["m"] * case["n"])
                    print(f"{'':<8}its workspace is {event['workspace']} bytes, {share:.2%} of 16-bit logits")

    def case(self, suite: str, name: str) -> Case:
        return next(case for case in self.workloads[suite] if case["name"] == name)

    def time_peers(self, suite: str, name: str) -> list[Row]:
        if self.peers is None:
            return []
        case = self.case(suite, name)
        wanted = set(self.wanted.split(",")) if self.wanted else needed_peers(suite, case)
        try:
            gpu, timings = (
                self.peers.device_name(),
                self.peers.time_case(suite, case, None if "all" in wanted else wanted),
            )
        except Exception as error:  # The later cases may still run.
            print(f"{suite} {name}: the peers failed: {error}", file=sys.stderr)
            timings = {}
        if missing := wanted & needed_peers(suite, case) - set(timings):
            print(f"{suite} {name}: no time for {', '.join(sorted(missing))}", file=sys.stderr)
            self.complete = False
        rows = []
        for peer, (us, ops, size) in timings.items():
            figures = [f"{us:.3f}", f"{ops / us / 1e6:.4f}", f"{size / us / 1e6:.4f}"]
            rows.append(dict(zip(COLUMNS, [gpu, suite, name, peer, *figures, ""])))
            self.add(rows[-1])
        return rows

    def add(self, row: Row) -> None:
        self.rows.append(row)
        # The apostrophe keeps a spreadsheet from taking a name for a formula.
        self.table.writerow({key: "'" * cell.startswith(tuple("=+-@")) + cell for key, cell in row.items()})
        self.out.flush()


def measure(arguments: argparse.Namespace, workloads: Workloads) -> tuple[list[Row], int]:
    """Returns the rows and the exit status."""
    with start_bench(arguments, workloads) as bench:
        try:
            # PyTorch loads while our kernels compile.
            peers = None if arguments.peers == "none" else importlib.import_module(arguments.peer_module)
            assert bench.stdin and bench.stdout
            # A run that is refused leaves the earlier table as it was.
            if not (first := bench.stdout.readline()):
                return [], 2 if bench.wait() == 2 else 1
            with arguments.output.open("w", newline="", encoding="utf-8") as out:
                comparison = Comparison(out, workloads, peers, arguments.peers)
                comparison.follow(itertools.chain([first], bench.stdout), bench.stdin)
        except BaseException:
            bench.kill()
            raise
    if bench.returncode < 0:
        print(f"warpweft was ended by signal {-bench.returncode}", file=sys.stderr)
    return comparison.rows, 2 if bench.returncode == 2 else int(
        bench.returncode != 0 or not comparison.complete
    )


def main() -> int:
    arguments = parse_arguments()
    workloads = json.loads(arguments.workloads.read_bytes())
    rows, status = (read_rows(arguments.redraw), 0) if arguments.redraw else measure(arguments, workloads)
    if found := standings(rows, workloads):
        path = arguments.chart or (arguments.redraw or arguments.output).with_suffix(".svg")
        print(f"\n{summary(found)}\n\nA ratio is the peer's time over ours. The chart is {path}.")
        path.write_text(chart.draw(found, rows[0]["gpu"]), encoding="utf-8")
    elif status == 0 and arguments.peers != "none":
        print("No case has both our time and that of the peer it is held against.", file=sys.stderr)
        return 1
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyError as error:
        print(f"error: a case has no {error}", file=sys.stderr)
        sys.exit(2)
    except (ImportError, OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
