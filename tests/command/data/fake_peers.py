"""Stands in for benches/peers.py where there is no GPU. Each peer takes a second, and one case fails."""

from typing import Any

from fake_bench import take_turn


def time_case(
    suite: str, case: dict[str, Any], wanted: set[str]
) -> dict[str, tuple[float, int, int]]:
    if case["name"] == "mixed":
        raise RuntimeError("out of order")
    copied = {"bf16": 4, "f32": 8}[case["type"]] if suite == "rows" else 1
    return {peer: (take_turn("peer", 1e6), 1, copied) for peer in sorted(wanted)}


def device_name() -> str:
    return "a fake"
