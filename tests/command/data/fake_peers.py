"""Stands in for benches/peers.py where there is no GPU. Each peer takes a second, and one case fails."""

from typing import Any

from fake_bench import take_turn


def time_case(
    suite: str, case: dict[str, Any], wanted: set[str]
) -> dict[str, tuple[float, int, int]]:
    if case["name"] == "mixed":
        raise RuntimeError("out of order")
    return {peer: (take_turn("peer", 1e6), 1, 1) for peer in sorted(wanted)}


def device_name() -> str:
    return "a fake"
