"""Races two builds of warpweft, using only what `bench --paced` has offered since its first release.

There a case gets one turn, so each build is given a list that repeats every case. Only one process
works at a time, which makes the race fair on the CPU too.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import paced
from ratios import OTHER_BUILD, Row, Workloads
from table import Table
from turns import both_orders, starting_order

BAD_INPUT = 2


def mean_row(verdicts: list[paced.Event], name: str) -> Row:
    rows = [verdict["row"] for verdict in verdicts]
    us = statistics.mean(float(row["us"]) for row in rows)
    rates = {
        rate: f"{statistics.harmonic_mean([float(row[rate]) for row in rows]):.4f}"
        for rate in ("tera_ops_per_s", "tera_bytes_per_s")
    }
    return rows[0] | rates | {"case": name, "us": f"{us:.3f}"}


def known_cases(command: list[str], cases: Workloads) -> Workloads:
    """Leaves out the suites that a build lacks, since it refuses a file that names one."""
    known = {}
    for suite in cases:
        # The flag's value is checked before the help is printed.
        probe = subprocess.run([*command, "bench", f"--suite={suite}", "--help"], capture_output=True)
        if probe.returncode == BAD_INPUT:
            print(f"{suite}: skipped, as the other build has no such suite", file=sys.stderr)
        else:
            known[suite] = cases[suite]
    if not known:
        raise ValueError("the other build has none of the chosen suites")
    return known


def run(commands: list[list[str]], flags: list[str], cases: Workloads, table: Table, rounds: int) -> int:
    """Races the first command against the second, in one type. Returns the exit status."""
    repeated = {
        suite: [
            case | {"name": f"{case['name']} (turn {turn + 1})"}
            for case in cases[suite]
            for turn in range(2 * rounds)
        ]
        for suite in cases
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "turns.json")
        path.write_text(json.dumps(repeated), encoding="utf-8")
        arguments = ["bench", str(path), *flags]
        # The two compile their kernels side by side.
        with paced.start(commands[0] + arguments) as ours, paced.start(commands[1] + arguments) as theirs:
            complete = race_all(ours, theirs, cases, table, rounds)
            return max(ours.status(), theirs.status(), int(not complete))


def race_all(ours: paced.Bench, theirs: paced.Bench, cases: Workloads, table: Table, rounds: int) -> bool:
    """Returns whether ours ran every case that theirs did."""
    ours.advance()
    theirs.advance()
    complete = True
    for number, (suite, name) in enumerate((suite, case["name"]) for suite in cases for case in cases[suite]):
        verdicts: dict[paced.Bench, list[paced.Event]] = {ours: [], theirs: []}
        for bench in both_orders(starting_order([ours, theirs], number)) * rounds:
            verdicts[bench].append(bench.finish_case())
        we_ran, they_ran = (all(turn["event"] == "timed" for turn in turns) for turns in verdicts.values())
        if we_ran:
            rivals = {OTHER_BUILD: mean_row(verdicts[theirs], name)} if they_ran else {}
            table.add_race(mean_row(verdicts[ours], name), verdicts[ours][0]["form"], rivals)
        elif they_ran:
            print(f"{suite} {name}: only the other build runs it", file=sys.stderr)
            complete = False
    return complete
