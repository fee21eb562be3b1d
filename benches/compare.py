#!/usr/bin/env python3
"""Races warpweft against its peers, or against another build of itself. Prints the ratios and draws the chart.

The sides take turns on each case, in both orders. docs/performance.md gives the method.
"""

import argparse
import importlib
import json
import sys
from pathlib import Path

import chart
import paced
import race_builds
import race_peers
from ratios import SUITES, Standing, Workloads, needed_forms, standings, summary
from table import Table, read_rows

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
    add("--against", metavar="PATH", help="race this other build instead of the peers (default type: bf16)")
    add("--rounds", metavar="N", type=int, default=1, help="times that a case is raced in both orders")
    add("--backend", default="cuda", help="our backend (default: cuda)")
    add("--workloads", metavar="FILE", type=Path, default=HERE / "workloads.json")
    add("--output", metavar="FILE.csv", type=Path, default=Path("comparison.csv"))
    add("--chart", metavar="FILE.svg", type=Path, help="where the chart goes (default: beside the CSV)")
    add("--by-rows", action="store_true", help="chart the linear suite's ratios against M instead")
    add("--redraw", metavar="FILE.csv", type=Path, help="time nothing; print and draw this earlier table")
    add("--peer-module", metavar="NAME", default="peers", help="the Python module that times the peers")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.against and (arguments.peers or arguments.also):
        parser.error("--against takes neither --peers nor --also")
    return arguments


def split(names: str | None) -> list[str]:
    return [name.strip() for name in names.split(",")] if names else []


def chosen_cases(arguments: argparse.Namespace, workloads: Workloads) -> Workloads:
    """In the order in which `bench` runs them."""
    suites, names = split((arguments.suite or "").lower()), split(arguments.case)
    for suite in [*suites, *workloads]:
        if suite not in SUITES:
            raise ValueError(f"no suite is named {suite!r}; there are {', '.join(SUITES)}")
    for suite in suites:
        if not workloads.get(suite):
            raise ValueError(f"the {suite} suite has no cases")
    cases = {suite: workloads.get(suite, []) for suite in SUITES if suite in suites or not suites}
    known = [case["name"] for suite in cases for case in cases[suite]]
    for name in names:
        if name not in known:
            raise ValueError(f"no case is named {name!r}; there are {', '.join(known)}")
    cases = {suite: [case for case in cases[suite] if case["name"] in names or not names] for suite in cases}
    return {suite: cases[suite] for suite in cases if cases[suite]}


def our_command(arguments: argparse.Namespace) -> list[str]:
    cargo = ["cargo", "run", "--release", f"--manifest-path={HERE.parent / 'Cargo.toml'}", "--"]
    return [arguments.warpweft] if arguments.warpweft else cargo


def against_peers(arguments: argparse.Namespace, cases: Workloads, table: Table) -> int:
    flags = [
        f"--{flag}={value}"
        for flag in ("backend", "suite", "case", "type", "also")
        if (value := getattr(arguments, flag))
    ]
    if not arguments.type:
        flags += [
            f"--also={case['name']}:{form}"
            for suite in cases
            for case in cases[suite]
            for form in sorted(needed_forms(suite, case) - {"bf16"})
        ]
    with paced.start([*our_command(arguments), "bench", str(arguments.workloads), *flags]) as bench:
        # PyTorch loads while our kernels compile.
        peers = None
        if arguments.peers != "none":
            peers = race_peers.Peers(importlib.import_module(arguments.peer_module), split(arguments.peers))
            peers.warm_up(set(cases))
        return race_peers.run(bench, peers, cases, table, arguments.rounds)


def against_build(arguments: argparse.Namespace, cases: Workloads, table: Table) -> int:
    commands, status = [our_command(arguments), [arguments.against]], 0
    cases = race_builds.known_cases(commands[1], cases)
    for name in dict.fromkeys(split((arguments.type or "bf16").lower())):
        flags = [f"--backend={arguments.backend}", f"--type={name}"]
        status = max(status, race_builds.run(commands, flags, cases, table, arguments.rounds))
        # The s4 suite is the same in every type.
        if not (cases := {suite: cases[suite] for suite in cases if suite != "w4a4"}):
            break
    return status


def drawing(by_rows: bool, found: list[Standing], workloads: Workloads, gpu: str) -> str:
    if not by_rows:
        return chart.draw(found, gpu)
    for standing in found:
        if standing.contest.suite == "linear":
            return chart.draw_by_rows(standing, workloads["linear"], gpu)
    raise ValueError("--by-rows needs times of the linear suite")


def main() -> int:
    arguments = parse_arguments()
    workloads = json.loads(arguments.workloads.read_bytes())
    if arguments.redraw:
        rows, status = read_rows(arguments.redraw, workloads), 0
    else:
        race, table = against_build if arguments.against else against_peers, Table(arguments.output)
        status = race(arguments, chosen_cases(arguments, workloads), table)
        rows = table.rows
    if found := standings(rows, workloads):
        path = arguments.chart or (arguments.redraw or arguments.output).with_suffix(".svg")
        print(f"\n{summary(found)}\n\nA ratio is our speed over the peer's. The chart is {path}.")
        path.write_text(drawing(arguments.by_rows, found, workloads, rows[0]["gpu"]), encoding="utf-8")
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
