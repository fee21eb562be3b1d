"""Prints the host's time for a repeated small call, from Python and from Rust.

cargo build --release -p warpweft-python --example host_time
python bindings/python/benches/host_time.py target/release/examples/host_time cuda
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch

import warpweft

ROUNDS, CALLS = 41, 100


def microseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        warpweft.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        times.append((time.perf_counter() - start) / CALLS * 1e6)
    return statistics.median(times)


def main(program: str, device: str) -> None:
    def zeros(*shape: int) -> torch.Tensor:
        return torch.zeros(shape, dtype=torch.bfloat16, device=device)

    x, weight, stack = zeros(2, 32), zeros(32, 32), zeros(2, 32, 32)
    gate_up, shares, heads = zeros(2, 64, 32), zeros(2, 1), zeros(1, 1, 2, 32)
    offs, ids = (torch.tensor(each, dtype=torch.int32, device=device) for each in ([1, 2], [[0], [1]]))
    calls = {
        "linear": lambda: warpweft.linear(x, weight),
        "grouped_mm": lambda: warpweft.grouped_mm(x, stack, offs),
        "softmax_mm": lambda: warpweft.softmax_mm(x, weight),
        "moe": lambda: warpweft.moe(x, gate_up, stack, shares, ids),
        "attention": lambda: warpweft.attention(heads, heads, heads),
    }
    printed = subprocess.check_output([program], env=os.environ | {"WARPWEFT_BACKEND": device}, text=True)
    print(f"{'µs':<12}{'Python':>8}{'Rust':>8}{'more':>8}")
    for name, figure in map(str.split, printed.splitlines()):
        python, rust = microseconds(calls[name]), float(figure)
        print(f"{name:<12}{python:>8.1f}{rust:>8.1f}{python - rust:>8.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
