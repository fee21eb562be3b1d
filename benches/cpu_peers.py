"""Times ONNX Runtime and NumPy for compare.py, on the CPU's cases. It needs onnxruntime, onnx and numpy.

As in `warpweft bench`, copies of the weights rotate until they exceed three times a cache of 32 MiB, and a figure is
the median of seven replays of at least 10 ms. One ONNX graph holds all the copies, so Python's overhead is spread thin.
"""

import os
import platform
import statistics
import time
from collections.abc import Callable, Container, Iterator
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

Case = dict[str, Any]
# Runs the product once on each copy.
Round = Callable[[], object]
# A peer's name, what makes its round of so many copies, and the bytes that one product moves.
Entry = tuple[str, Callable[[int], Round], int]

CACHE_BYTES, MOST_COPIES, REPLAY_SECONDS = 32 << 20, 128, 0.01
# Both peers' threads spin for a while after a call, which would slow whoever is timed next.
REST_SECONDS = 0.2
RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, dtype=np.float32)


def matmul_nbits(m: int, n: int, k: int, group: int, accuracy_level: int, copies: int) -> Round:
    groups, nodes, weights = -(-k // group), [], []
    for copy in range(copies):
        codes = RANDOM.integers(0, 256, (n, groups, group // 2), dtype=np.uint8)
        weights += [
            numpy_helper.from_array(codes, f"b{copy}"),
            numpy_helper.from_array(normal(n * groups), f"s{copy}"),
        ]
        sizes = {"K": k, "N": n, "bits": 4, "block_size": group, "accuracy_level": accuracy_level}
        inputs = ["a", f"b{copy}", f"s{copy}"]
        nodes.append(helper.make_node("MatMulNBits", inputs, [f"d{copy}"], domain="com.microsoft", **sizes))
    given = [helper.make_tensor_value_info("a", TensorProto.FLOAT, [m, k])]
    results = [helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, [m, n]) for node in nodes]
    versions = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "copies", given, results, weights)
    model = helper.make_model(graph, opset_imports=versions, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count() or 0
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    # Bound outputs are allocated once, as ours are.
    binding = session.io_binding()
    binding.bind_ortvalue_input("a", onnxruntime.OrtValue.ortvalue_from_numpy(normal(m, k)))
    for result in results:
        binding.bind_ortvalue_output(result.name, onnxruntime.OrtValue.ortvalue_from_numpy(normal(m, n)))
    return partial(session.run_with_iobinding, binding)


def w4a16(case: Case) -> Iterator[Entry]:
    m, n, k, group = (case[key] for key in ("m", "n", "k", "group_size"))
    size = 4 * m * (k + n) + n * k // 2 + 4 * n * k // group
    yield "onnxruntime-f32", partial(matmul_nbits, m, n, k, group, 0), size
    yield "onnxruntime-int8", partial(matmul_nbits, m, n, k, group, 4), size


def linear(case: Case) -> Iterator[Entry]:
    m, n, k = case["m"], case["n"], case["k"]

    def products(copies: int) -> Round:
        operands = [(normal(m, k), normal(n, k), normal(m, n)) for _ in range(copies)]
        return lambda: [np.matmul(a, b.T, out=d) for a, b, d in operands]

    yield "numpy-f32", products, 4 * (m * k + n * k + m * n)


SUITES = {"w4a16": w4a16, "linear": linear}

# The rounds of the latest case, by its suite and name and then by peer.
staged: dict[tuple[str, str], dict[str, Round]] = {}


def seconds_per_round(run: Round) -> float:
    def replay(rounds: int) -> float:
        start = time.perf_counter()
        for _ in range(rounds):
            run()
        return (time.perf_counter() - start) / rounds

    rounds = max(1, round(REPLAY_SECONDS / replay(1)))
    seconds = statistics.median(replay(rounds) for _ in range(7))
    time.sleep(REST_SECONDS)
    return seconds


def time_case(suite: str, case: Case, wanted: Container[str] | None) -> dict[str, tuple[float, int, int]]:
    """The microseconds, operations and bytes of each wanted peer."""
    if (key := (suite, case["name"])) not in staged:
        staged.clear()
    rounds, timings = staged.setdefault(key, {}), {}
    for peer, make_round, size in SUITES[suite](case):
        if wanted is None or peer in wanted:
            copies = min(1 + 3 * CACHE_BYTES // size, MOST_COPIES)
            if peer not in rounds:
                rounds[peer] = make_round(copies)
            timings[peer] = (
                1e6 * seconds_per_round(rounds[peer]) / copies,
                2 * case["m"] * case["n"] * case["k"],
                size,
            )
    return timings


def device_name() -> str:
    return f"{os.cpu_count()} {platform.machine()} cores"
