"""Models on disk, and their layers."""

import os
import secrets
import weakref
from collections.abc import Iterator, Mapping
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native

# PyTorch's operators take no objects, so they find a layer by its number. That is random, so that a graph which
# another process has saved or cached cannot find a wrong one.
LAYERS: "weakref.WeakValueDictionary[int, _native.Layer]" = weakref.WeakValueDictionary()


class Layer:
    """A linear layer `[N, K]` or a stack of experts `[E, N, K]`, with its bias if it has one.

    It keeps the file's format, and is packed for each device and type of activations when it first meets them.
    """

    shape: tuple[int, ...]

    def __init__(self, _layer: _native.Layer) -> None:
        self._layer, self._number, self.shape = _layer, 1 + secrets.randbits(62), tuple(_layer.shape())
        LAYERS[self._number] = _layer

    def join(self, more: "Layer") -> "Layer":
        """One layer with these outputs and then those of `more`, such as a `gate_up` of a gate and an up."""
        if not isinstance(more, Layer):
            raise TypeError(f"more is a {type(more).__name__}, but must be a Layer")
        return Layer(self._layer.join(more._layer))

    def __getitem__(self, experts: slice) -> "Layer":
        """A copy of some consecutive experts."""
        if not isinstance(experts, slice) or experts.step not in (None, 1):
            raise TypeError("a Layer takes only a slice of consecutive experts")
        return Layer(self._layer.experts(*experts.indices(self._layer.expert_count())[:2]))

    def dequantize(self) -> NDArray[np.float32]:
        """The values of its weights."""
        return np.frombuffer(self._layer.dequantize(), np.float32).reshape(self.shape)

    def __deepcopy__(self, memo: object) -> "Layer":
        return self

    def __repr__(self) -> str:
        return f"Layer({list(self.shape)}, {self._layer.format()})"


def unwrapped(weight: Any) -> Any:
    """As the compiled module takes it."""
    return weight._layer if isinstance(weight, Layer) else weight


class Checkpoint(Mapping[str, Layer]):
    """A model's layers by their names. Each is read when it is asked for, so keep those that you use."""

    def __init__(self, path: str | PathLike[str]) -> None:
        # This raises the OSError that Python's programs expect.
        os.stat(path)
        self._files = _native.Checkpoint(path)
        self._names = dict.fromkeys(self._files.names())

    def __getitem__(self, name: str) -> Layer:
        try:
            return Layer(self._files.layer(name))
        except ValueError as error:
            if name.removesuffix(".weight") in self:
                raise
            raise KeyError(str(error)) from None

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def open(path: str | PathLike[str]) -> Checkpoint:
    """Opens a model's folder, an index of shards, a safetensors file or a GGUF file. It reads only the headers."""
    return Checkpoint(path)
