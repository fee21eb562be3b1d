#!/usr/bin/env python3
"""Prints a workloads file of seeded random linear layers, for compare.py. Every size is log-uniform."""

import argparse
import json
import math
import random

ROWS = 1, 8192
FEATURES = 512, 16384
STEP = 64


def shapes(count: int, seed: int) -> list[dict[str, str | int]]:
    generator = random.Random(seed)
    by_name: dict[str, tuple[int, int, int]] = {}

    def between(low: int, high: int, step: int) -> int:
        return step * round(math.exp(generator.uniform(math.log(low), math.log(high))) / step)

    while len(by_name) < count:
        m, n, k = between(*ROWS, 1), between(*FEATURES, STEP), between(*FEATURES, STEP)
        by_name[f"{m}x{n}x{k}"] = m, n, k
    return [{"name": name, "m": m, "n": n, "k": k} for name, (m, n, k) in by_name.items()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    print(json.dumps({"linear": shapes(arguments.count, arguments.seed)}))
