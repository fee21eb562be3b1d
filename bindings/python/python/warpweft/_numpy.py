"""The operations on NumPy's arrays, and the kit by which the compiled module handles those."""

import sys

import numpy as np

from . import _native
from ._checkpoint import Layer, unwrapped
from ._nvrtc import load_nvrtc


def export(array: np.ndarray) -> object:
    if not isinstance(array, np.ndarray) or isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"it is a {type(array).__name__}, where a plain NumPy array is needed")
    # DLPack has no way to say that bytes are swapped, or that strides are not whole elements.
    if not (array.dtype.isnative and array.flags.aligned):
        array = array.astype(array.dtype.newbyteorder("="))
    return array.__dlpack__(max_version=(1, 0))


def dense(array: np.ndarray) -> np.ndarray:
    return array.copy(order="C")


def to_int32(indices: np.ndarray) -> np.ndarray:
    return indices.clip(-(2**31), 2**31 - 1).astype(np.int32)


def empty(like: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.empty(shape, like.dtype.newbyteorder("="))


class Operations:
    def __init__(self, device: str | None) -> None:
        if device is not None and not isinstance(device, str):
            raise TypeError(f"device is a {type(device).__name__}, but must be a backend's name")
        if device is not None and device.startswith(("cuda", "auto")):
            load_nvrtc()
        self.kit = _native.Kit(sys.modules[__name__], np.ndarray, None if device == "cpu" else device)

    def linear(self, x: np.ndarray, weight: np.ndarray | Layer, bias: np.ndarray | None) -> np.ndarray:
        return _native.linear(self.kit, x, unwrapped(weight), bias)

    def grouped_mm(self, a: np.ndarray, b: np.ndarray, offs: np.ndarray | None) -> np.ndarray:
        return _native.grouped_mm(self.kit, a, b, offs)

    def softmax_mm(self, a: np.ndarray, b: np.ndarray, scale: float, causal: bool) -> np.ndarray:
        return _native.softmax_mm(self.kit, a, b, scale, causal)

    def moe(
        self,
        x: np.ndarray,
        gate_up: np.ndarray | Layer,
        down: np.ndarray | Layer,
        weights: np.ndarray,
        ids: np.ndarray,
        activation: str,
    ) -> np.ndarray:
        return _native.moe(self.kit, x, unwrapped(gate_up), unwrapped(down), weights, ids, activation)

    def attention(
        self,
        q: np.ndarray,
        k: np.ndarray,
        v: np.ndarray,
        causal: bool,
        scale: float | None,
        mask: np.ndarray | None,
        softcap: float | None,
        sinks: np.ndarray | None,
    ) -> np.ndarray:
        if isinstance(mask, np.ndarray) and mask.dtype == bool:
            mask = np.where(mask, np.float16(0), np.float16("-inf"))
        return _native.attention(self.kit, q, k, v, causal, scale, mask, softcap, sinks)
