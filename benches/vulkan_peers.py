"""Times llama.cpp's Vulkan products for compare.py. It needs numpy, and a libggml.so with Vulkan, which LIBGGML may name.

As in `warpweft bench`, copies of the operands rotate until they exceed three times the cache, and a figure is the median
of seven submissions. The activations are f32, which is what llama.cpp multiplies, and the sums are f32 too.
"""

import ctypes
import os
import statistics
import time
from collections.abc import Container
from contextlib import ExitStack
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any

import numpy as np

Case = dict[str, Any]

CACHE_BYTES, MOST_CALLS, WARM_SECONDS = 96 << 20, 64, 0.4
# Quantising is slow, so these rows of weights repeat.
DISTINCT_ROWS = 64
# ggml's numbers for its types, and for sums in f32.
F32, PRECISION_F32 = 0, 10
SUITES = {
    "w4a16": {"llama.cpp-q4_0": 2, "llama.cpp-q4_k": 12},
    "linear": {"llama.cpp-f16": 1, "llama.cpp-bf16": 30},
}


class ContextSettings(ctypes.Structure):
    _fields_ = [("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool)]


# Each function's result and arguments.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "init": (c_void_p, ContextSettings),
    "free": (None, c_void_p),
    "row_size": (c_size_t, c_int, c_int64),
    "quantize_chunk": (c_size_t, c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p),
    "new_tensor_2d": (c_void_p, c_void_p, c_int, c_int64, c_int64),
    "get_data": (c_void_p, c_void_p),
    "mul_mat": (c_void_p, c_void_p, c_void_p, c_void_p),
    "mul_mat_set_prec": (None, c_void_p, c_int),
    "new_graph": (c_void_p, c_void_p),
    "build_forward_expand": (None, c_void_p, c_void_p),
    "backend_init_by_name": (c_void_p, c_char_p, c_char_p),
    "backend_get_device": (c_void_p, c_void_p),
    "backend_dev_description": (c_char_p, c_void_p),
    "backend_alloc_ctx_tensors": (c_void_p, c_void_p, c_void_p),
    "backend_buffer_free": (None, c_void_p),
    "backend_tensor_alloc": (c_int, c_void_p, c_void_p, c_void_p),
    "backend_tensor_set": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "backend_tensor_get": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "backend_graph_compute": (c_int, c_void_p, c_void_p),
}

ggml = ctypes.CDLL(os.environ.get("LIBGGML", "libggml.so"))
for name, (result, *arguments) in SIGNATURES.items():
    function = getattr(ggml, f"ggml_{name}")
    function.restype, function.argtypes = result, arguments


@cache
def backend() -> int:
    ggml.ggml_backend_load_all()
    if not (found := ggml.ggml_backend_init_by_name(b"Vulkan0", None)):
        raise OSError("llama.cpp finds no Vulkan GPU")
    return found


# Frees what the products of the latest case hold.
held = ExitStack()


def new_context() -> int:
    context = ggml.ggml_init(ContextSettings(1 << 22, None, True))
    held.callback(ggml.ggml_free, context)
    return context


def new_tensors(data_type: int, rows: int, columns: int, count: int) -> tuple[list[int], int]:
    """And the buffer on the device that holds them."""
    context = new_context()
    tensors = [ggml.ggml_new_tensor_2d(context, data_type, columns, rows) for _ in range(count)]
    if not (buffer := ggml.ggml_backend_alloc_ctx_tensors(context, backend())):
        raise MemoryError("the operands do not fit the GPU")
    held.callback(ggml.ggml_backend_buffer_free, buffer)
    return tensors, buffer


def upload(values: np.ndarray, data_type: int, columns: int, copies: int) -> list[int]:
    tensors, _ = new_tensors(data_type, len(values), columns, copies)
    for tensor in tensors:
        ggml.ggml_backend_tensor_set(tensor, values.ctypes.data, 0, values.nbytes)
    return tensors


class Products:
    """A graph of products with one output, so that they follow each other as a model's do."""

    def __init__(self, data_type: int, m: int, n: int, k: int) -> None:
        values = np.random.default_rng(0).standard_normal((max(m, DISTINCT_ROWS), k), dtype=np.float32)
        packed = np.empty((DISTINCT_ROWS, ggml.ggml_row_size(data_type, k)), np.uint8)
        ggml.ggml_quantize_chunk(data_type, values.ctypes.data, packed.ctypes.data, 0, DISTINCT_ROWS, k, None)
        self.bytes = n * packed.shape[1] + 4 * m * (k + n)
        copies = min(1 + 3 * CACHE_BYTES // self.bytes, MOST_CALLS)
        weights = upload(packed[np.arange(n) % DISTINCT_ROWS], data_type, k, copies)
        pairs = list(zip(weights, upload(values[:m], F32, k, copies))) * (MOST_CALLS // copies)
        ([output], buffer), context = new_tensors(F32, m, n, 1), new_context()
        self.graph, self.calls = ggml.ggml_new_graph(context), len(pairs)
        for weight, activations in pairs:
            product = ggml.ggml_mul_mat(context, weight, activations)
            ggml.ggml_mul_mat_set_prec(product, PRECISION_F32)
            ggml.ggml_backend_tensor_alloc(buffer, product, ggml.ggml_get_data(output))
            ggml.ggml_build_forward_expand(self.graph, product)

        self.seconds_per_call()
        first, exact = ctypes.c_float(), float(values[0] @ values[0])
        ggml.ggml_backend_tensor_get(output, ctypes.byref(first), 0, ctypes.sizeof(first))
        if not abs(first.value / exact - 1) < 0.1:
            raise ValueError(f"llama.cpp gives {first.value}, where about {exact} is right")

    def seconds_per_call(self) -> float:
        start = time.perf_counter()
        if status := ggml.ggml_backend_graph_compute(backend(), self.graph):
            raise OSError(f"llama.cpp's graph failed with status {status}")
        return (time.perf_counter() - start) / self.calls

    def median_seconds(self) -> float:
        end = time.perf_counter() + WARM_SECONDS
        while time.perf_counter() < end:
            self.seconds_per_call()
        return statistics.median(self.seconds_per_call() for _ in range(7))


# The products of the latest case, by its suite and name and then by peer.
staged: dict[tuple[str, str], dict[str, Products]] = {}


def time_case(suite: str, case: Case, wanted: Container[str] | None) -> dict[str, tuple[float, int, int]]:
    """The microseconds, operations and bytes of each wanted peer."""
    if (key := (suite, case["name"])) not in staged:
        staged.clear()
        held.close()
    (m, n, k), own, timings = (case[axis] for axis in "mnk"), staged.setdefault(key, {}), {}
    for peer, data_type in SUITES[suite].items():
        if wanted is None or peer in wanted:
            if peer not in own:
                own[peer] = Products(data_type, m, n, k)
            timings[peer] = 1e6 * own[peer].median_seconds(), 2 * m * n * k, own[peer].bytes
    return timings


def device_name() -> str:
    return ggml.ggml_backend_dev_description(ggml.ggml_backend_get_device(backend())).decode()
