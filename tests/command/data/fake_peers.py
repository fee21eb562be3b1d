"""Stands in for benches/peers.py where there is no GPU. Each peer takes a second, and one case fails."""

from typing import Any


def time_case(
    suite: str, case: dict[str, Any], wanted: set[str]
) -> dict[str, tuple[float, int, int]]:
    if case["name"] == "mixed":
        raise RuntimeError("out of order")
    return {peer: (1e6, 1, 1) for peer in wanted}


def device_name() -> str:
    return "a fake"
