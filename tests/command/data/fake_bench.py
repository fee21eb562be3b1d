#!/usr/bin/env python3
"""Stands in for `warpweft bench --paced`, on a device that slows down with every turn that anyone takes.

A copy's file name is its side. The one named `slow` takes twice as long, `picky` skips the w4a4 suite,
and `old` has no rows suite.
"""

import json
import sys
from pathlib import Path

LOG = Path("turns.log")


def take_turn(side: str, us: float) -> float:
    """The first turn of all finds the device cold, and is ten times as fast."""
    with LOG.open("a") as log:
        print(side, file=log)
    turn = len(LOG.read_text().split())
    return us / 10 if turn == 1 else us * (1 + turn / 10)


def ask(**event: object) -> str:
    print(json.dumps(event), flush=True)
    return input() if event["event"] in ("ready", "lap") else ""


def run_case(side: str, suite: str, name: str) -> None:
    about = {"suite": suite, "case": name}
    if (side, suite) == ("picky", "w4a4"):
        ask(event="skipped", **about)
        return
    holds = ask(event="ready") == "hold"
    while True:
        us = take_turn(side, 2e6 if side == "slow" else 1e6)
        lap = {
            "form": "bf16",
            "us": us,
            "operations": 1,
            "bytes": 3 if suite == "rows" else 1,
        }
        if not holds or ask(event="lap", **about, **lap) != "again":
            break
    ask(event="released", **about)
    row = {"gpu": "G", "peer": "warpweft-fake", "us": str(us), "kernel": ""}
    row |= {"tera_ops_per_s": "0.0", "tera_bytes_per_s": "0.0"}
    ask(event="timed", **about, form="bf16", row=about | row)


def main(side: str, arguments: list[str]) -> int:
    if "--help" in arguments:
        return 2 if side == "old" and "--suite=rows" in arguments else 0
    workloads = json.loads(Path(arguments[1]).read_text())
    if side == "old" and "rows" in workloads:
        return 2
    for suite, cases in workloads.items():
        for case in cases:
            run_case(side, suite, case["name"])
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[0]).name, sys.argv[1:]))
