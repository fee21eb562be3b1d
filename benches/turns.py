"""The order in which the sides of a race use the device.

A power-limited card is fastest after a rest and slows as it works, so a place in the order is worth
several percent. Every side therefore gets the same places.
"""

from collections.abc import Sequence
from typing import TypeVar

Side = TypeVar("Side")


def both_orders(sides: Sequence[Side]) -> list[Side]:
    """There and back, so that a steady drift adds the same to every side."""
    return [*sides, *reversed(sides)]


def starting_order(sides: Sequence[Side], race: int) -> list[Side]:
    """Every other race is led from the other end."""
    return list(reversed(sides) if race % 2 else sides)
