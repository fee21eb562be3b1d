"""Races each case of one `warpweft bench` against the peers, with both sides' operands held on the GPU."""

import statistics
import sys
from collections import defaultdict
from types import ModuleType

from paced import Bench
from ratios import Case, Workloads, needed_peers, peers_of_form
from table import Table, Timing
from turns import both_orders, starting_order

US = "warpweft"


class Peers:
    """The module that times the peers. A failure of theirs is reported, and the later cases still run."""

    def __init__(self, module: ModuleType, names: list[str]) -> None:
        self.module, self.complete = module, True
        self.named = set(names)
        self.running: dict[tuple[str, str, str | None], list[str]] = {}

    def warm_up(self, suites: set[str]) -> None:
        try:
            if hasattr(self.module, "warm_up"):
                self.module.warm_up(suites)
        except Exception as error:
            print(f"the peers failed to warm up: {error}", file=sys.stderr)

    def rivals(self, suite: str, case: Case, form: str) -> list[str]:
        """Sets a case's peers up, once, and returns those that this form of ours is held against."""
        key = suite, case["name"], case.get("type")
        if key not in self.running:
            self.running[key] = list(self.time(suite, case, self.named or needed_peers(suite, case)))
        needed = None if self.named else peers_of_form(suite, case, form)
        return [peer for peer in self.running[key] if not needed or peer in needed]

    def time(self, suite: str, case: Case, wanted: set[str]) -> dict[str, Timing]:
        try:
            timings = self.module.time_case(suite, case, None if "all" in wanted else wanted)
        except Exception as error:
            print(f"{suite} {case['name']}: the peers failed: {error}", file=sys.stderr)
            timings = {}
        if missing := wanted & needed_peers(suite, case) - set(timings):
            print(f"{suite} {case['name']}: no time for {', '.join(sorted(missing))}", file=sys.stderr)
            self.complete = False
        return {peer: Timing(*timing) for peer, timing in timings.items()}


def race(bench: Bench, peers: Peers, case: Case, number: int, rounds: int) -> dict[str, Timing]:
    """The mean time of each side that finished all its turns. `bench` is at a lap of this case."""
    suite, form = bench.event["suite"], bench.event["form"]
    if suite == "rows":  # Its peer copies a matrix of our type.
        case = case | {"type": form}

    def take_turn(side: str) -> Timing | None:
        if side != US:
            return peers.time(suite, case, {side}).get(side)
        bench.advance("again")
        lap = bench.event
        return Timing(lap["us"], lap["operations"], lap["bytes"]) if bench.is_at("lap") else None

    sides = starting_order([US, *peers.rivals(suite, case, form)], number)
    # Setting up was a rest, so each side first takes a turn that does not count.
    order = [*reversed(sides), *both_orders(sides) * rounds]
    turns: dict[str, list[Timing]] = defaultdict(list)
    for side in order:
        if timing := take_turn(side):
            turns[side].append(timing)
        elif side == US:
            return {}
    return {
        side: timings[0]._replace(us=statistics.mean(timing.us for timing in timings[1:]))
        for side, timings in turns.items()
        if len(timings) == order.count(side)
    }


def run(bench: Bench, peers: Peers | None, workloads: Workloads, table: Table, rounds: int) -> int:
    """Returns the exit status."""
    cases = {(suite, case["name"]): case for suite in workloads for case in workloads[suite]}
    races = 0
    while not bench.is_at("ended"):
        if not bench.is_at("ready"):
            bench.advance()
            continue
        ready = bench.advance("hold" if peers else "go")
        times = {}
        if peers and bench.is_at("lap"):
            case = cases[bench.event["suite"], bench.event["case"]] | {"ids": ready.get("ids")}
            times = race(bench, peers, case, races, rounds)
            races += 1
        verdict = bench.finish_case()
        if verdict["event"] != "timed":
            continue
        if peers and not times:
            raise ValueError("this warpweft is too old to take turns with the peers; --against can race it")
        ours = verdict["row"] | (times.pop(US).cells() if times else {})
        gpu = {"gpu": peers.module.device_name()} if peers else {}
        table.add_race(ours, verdict["form"], {peer: gpu | timing.cells() for peer, timing in times.items()})
        if verdict["form"].endswith("logsumexp"):
            case = cases[verdict["suite"], verdict["case"]]
            share = verdict["workspace"] / (2 * case["batch"] * case["m"] * case["n"])
            print(f"{'':<8}its workspace is {verdict['workspace']} bytes, {share:.2%} of 16-bit logits")
    return bench.status() or int(peers is not None and not peers.complete)
