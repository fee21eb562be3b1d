#!/usr/bin/env python3
"""Rewrites data/narrow.safetensors with what ml_dtypes makes of the narrow types.

It needs ml_dtypes, numpy and safetensors. For each type, `values` is the value of every code. `inputs`
holds each value, each midpoint of two, their neighbours in f32, and numbers past the range; `codes` is what
each rounds to. ml_dtypes turns an 8-bit overflow into NaN or infinity, so inputs are clipped before it
sees them, which is the OCP's saturating mode.
"""

from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

TYPES = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "ue8m0": ml_dtypes.float8_e8m0fnu,
}


def main() -> None:
    tensors = {}
    for name, dtype in TYPES.items():
        values = np.arange(1 << ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype).astype(np.float32)
        tensors[f"{name}.values"] = values
        if name == "ue8m0":
            continue
        finite = np.sort(values[np.isfinite(values)])
        marks = np.concatenate([finite, (finite[1:] + finite[:-1]) / 2, 2 * finite[[0, -1]]])
        neighbours = [np.nextafter(marks, np.float32(side)) for side in (-np.inf, np.inf)]
        inputs = np.concatenate([marks, *neighbours, np.array([-np.inf, np.inf], np.float32)])
        tensors[f"{name}.inputs"] = inputs
        tensors[f"{name}.codes"] = inputs.clip(finite[0], finite[-1]).astype(dtype).view(np.uint8)
    path = Path(__file__).resolve().parent / "data" / "narrow.safetensors"
    save_file(tensors, path, {"maker": f"ml_dtypes {ml_dtypes.__version__}"})


if __name__ == "__main__":
    main()
