"""Times cuBLAS, CUTLASS and PyTorch for compare.py. It needs an NVIDIA GPU and PyTorch (run with 2.11).

The data are random normal. Copies of the operands rotate until they exceed three times the L2 cache, the
calls are captured in a CUDA graph, and a figure is the median of seven replays of about 10 ms each.
A peer that offers several algorithms is reported at its fastest. The latest case stays on the GPU, so that
its peers can be timed again with no pause before them.
"""

import ctypes
import itertools
import math
import statistics
import sys
from collections.abc import Callable, Container, Iterator
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from turns import both_orders

Call = Callable[[], object]
Case = dict[str, Any]
# A peer's name, what allocates one copy of its operands and returns its call, its operations and its bytes.
Entry = tuple[str, Callable[[], Call], int, int]

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn
CUDA_MAJOR = torch.version.cuda.split(".")[0]
TINYGEMM_GROUPS = 32, 64, 128, 256
u64 = ctypes.c_uint64


def pointer(tensor: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def randn(*shape: int, dtype: torch.dtype = BF16) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=BF16).to(dtype)


def randint(low: int, high: int, *shape: int, dtype: torch.dtype) -> torch.Tensor:
    return torch.randint(low, high, shape, device="cuda", dtype=dtype)


def replay_ms(graph: torch.cuda.CUDAGraph) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


def capture(calls: list[Call], count: int) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in itertools.islice(itertools.cycle(calls), count):
            call()
    graph.replay()
    return graph


class Replays:
    """A peer's calls in a graph. `make_call` allocates one copy of the operands and returns its call."""

    def __init__(self, make_call: Callable[[], Call], operations: int, operand_bytes: int) -> None:
        self.work = operations, operand_bytes
        l2 = torch.cuda.get_device_properties(0).L2_cache_size
        # The calls own the operands, which the graph only points at.
        self.calls = [make_call() for _ in range(min(1 + 3 * l2 // operand_bytes, 128))]
        for call in self.calls:
            call()
        copies = len(self.calls)
        one_round = replay_ms(capture(self.calls, copies))
        self.count = copies * max(1, min(round(10 / one_round), 400 // copies))
        self.graph = capture(self.calls, self.count)

    def time_us(self) -> float:
        replay_ms(self.graph)  # Each of our timings also starts with a replay that does not count.
        return statistics.median(replay_ms(self.graph) for _ in range(7)) * 1e3 / self.count


def bind(function: Callable[..., Any], *args: object, **kwargs: object) -> Callable[[], Any]:
    return lambda: function(*args, **kwargs)


def ragged(case: Case) -> Iterator[Entry]:
    rows, n, k = case["rows"], case["n"], case["k"]
    m, groups = sum(rows), len(rows)
    ends = torch.tensor(list(itertools.accumulate(rows)), device="cuda", dtype=torch.int32)
    elements = m * k + sum(r > 0 for r in rows) * n * k

    def cutlass() -> Call:
        return bind(torch._grouped_mm, randn(m, k), randn(groups, n, k).mT, offs=ends)

    def cublas_loop() -> Call:
        a, b, d = randn(m, k).split(rows), randn(groups, n, k), randn(m, n).split(rows)
        return lambda: [torch.mm(a[g], b[g].T, out=d[g]) for g in range(groups) if rows[g]]

    def cutlass_fp8() -> Call:
        a, b = randn(m, k, dtype=FP8), randn(groups, n, k, dtype=FP8).mT
        scales = torch.ones(m, device="cuda"), torch.ones(groups, n, device="cuda")
        return bind(torch._scaled_grouped_mm, a, b, *scales, offs=ends, out_dtype=BF16)

    ops = 2 * m * n * k
    yield "cutlass-grouped-bf16", cutlass, ops, 2 * (elements + m * n)
    yield "cublas-loop-bf16", cublas_loop, ops, 2 * (elements + m * n)
    yield "cutlass-grouped-fp8-rowwise", cutlass_fp8, ops, elements + 2 * m * n


def grouped(case: Case) -> Iterator[Entry]:
    problems = case["problems"]
    cublas = ctypes.CDLL(f"libcublas.so.{CUDA_MAJOR}")

    def operands() -> list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
        return [(randn(m, k), randn(n, k), randn(m, n)) for m, n, k in problems]

    def cublas_loop() -> Call:
        tensors = operands()
        return lambda: [torch.mm(a, b.T, out=d) for a, b, d in tensors]

    def cublas_grouped() -> Call:
        # cuBLAS is column-major, so it computes the transpose: B^T-as-stored times A.
        tensors, count, bf16, compute_f32 = operands(), len(problems), 14, 68
        ms, ns, ks = ((ctypes.c_int * count)(*column) for column in zip(*problems))
        ones, zeros = (ctypes.c_int * count)(*[1] * count), (ctypes.c_int * count)()
        alpha, beta = (ctypes.c_float * count)(*[1] * count), (ctypes.c_float * count)()
        tables = [torch.tensor([t.data_ptr() for t in column], device="cuda") for column in zip(*tensors)]

        def call() -> None:
            a, b, d = map(pointer, tables)
            handle = ctypes.c_void_p(torch.cuda.current_blas_handle())
            status = cublas.cublasGemmGroupedBatchedEx(
                handle,
                ones,
                zeros,
                ns,
                ms,
                ks,
                alpha,
                b,
                bf16,
                ks,
                a,
                bf16,
                ks,
                beta,
                d,
                bf16,
                ns,
                count,
                ones,
                compute_f32,
            )
            if status:
                raise RuntimeError(f"cuBLAS status {status}")

        call()
        a, b, d = tensors[-1]
        torch.testing.assert_close(d, (a.float() @ b.float().T).to(BF16), rtol=2e-2, atol=0.5)
        vars(call)["keep_alive"] = tensors
        return call

    ops = sum(2 * m * n * k for m, n, k in problems)
    size = sum(2 * (m * k + n * k + m * n) for m, n, k in problems)
    yield "cublas-loop-bf16", cublas_loop, ops, size
    yield "cublas-grouped-bf16", cublas_grouped, ops, size


def softmax(case: Case) -> Iterator[Entry]:
    batch, m, n, k = (case[key] for key in ("batch", "m", "n", "k"))

    def unfused(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.softmax(a @ b.mT, dim=-1)

    def using(function: Callable[..., torch.Tensor]) -> Callable[[], Call]:
        return lambda: bind(function, randn(batch, m, k) * k**-0.5, randn(batch, n, k))

    torch.compiler.reset()
    ops, size = 2 * batch * m * n * k, 2 * batch * (m * k + n * k + m * n)
    yield "cublas-gemm-alone", using(lambda a, b: a @ b.mT), ops, size
    yield "torch-eager", using(unfused), ops, size
    yield "torch-compile", using(torch.compile(unfused, dynamic=False)), ops, size


class CublasLtInt8:
    """An int8 product by cuBLASLt, which is faster on Hopper than torch._int_mm."""

    INT8, INT32, COMPUTE_INT32, TRANSPOSE_A, MAX_WORKSPACE, RESULT_BYTES = 3, 10, 72, 3, 1, 96

    def __init__(self, m: int, n: int, k: int) -> None:
        self.shape = m, n, k
        self.lt = ctypes.CDLL(f"libcublasLt.so.{CUDA_MAJOR}")
        self.handle = self.create("cublasLtCreate")
        self.desc = self.create("cublasLtMatmulDescCreate", self.COMPUTE_INT32, self.INT32)
        self.call(
            "cublasLtMatmulDescSetAttribute",
            self.desc,
            self.TRANSPOSE_A,
            ctypes.byref(ctypes.c_int(1)),
            u64(4),
        )
        self.layouts = [
            self.create("cublasLtMatrixLayoutCreate", dtype, u64(rows), u64(columns), u64(rows))
            for dtype, rows, columns in ((self.INT8, k, n), (self.INT8, k, m), (self.INT32, n, m))
        ]
        self.workspace = torch.empty(1 << 26, device="cuda", dtype=torch.uint8)

    def call(self, name: str, *args: object) -> None:
        if status := getattr(self.lt, name)(*args):
            raise RuntimeError(f"{name}: status {status}")

    def create(self, name: str, *args: object) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self.call(name, ctypes.byref(handle), *args)
        return handle

    def algorithms(self, most: int = 4) -> list[Any]:
        preference, found = self.create("cublasLtMatmulPreferenceCreate"), ctypes.c_int()
        size = ctypes.byref(u64(self.workspace.numel()))
        self.call("cublasLtMatmulPreferenceSetAttribute", preference, self.MAX_WORKSPACE, size, u64(8))
        results = ((ctypes.c_uint64 * (self.RESULT_BYTES // 8)) * most)()
        layouts = *self.layouts, self.layouts[2]
        self.call(
            "cublasLtMatmulAlgoGetHeuristic",
            self.handle,
            self.desc,
            *layouts,
            preference,
            most,
            results,
            ctypes.byref(found),
        )
        return results[: found.value]

    def make_call(self, algorithm: object) -> Call:
        (m, n, k), (b_layout, a_layout, d_layout) = self.shape, self.layouts
        a, b = randint(-8, 8, m, k, dtype=torch.int8), randint(-8, 8, n, k, dtype=torch.int8)
        d = torch.empty(m, n, device="cuda", dtype=torch.int32)
        one, zero = (ctypes.byref(ctypes.c_int(value)) for value in (1, 0))

        def call() -> None:
            stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
            self.call(
                "cublasLtMatmul",
                self.handle,
                self.desc,
                one,
                pointer(b),
                b_layout,
                pointer(a),
                a_layout,
                zero,
                pointer(d),
                d_layout,
                pointer(d),
                d_layout,
                algorithm,
                pointer(self.workspace),
                u64(self.workspace.numel()),
                stream,
            )

        call()
        assert torch.equal(d, torch._int_mm(a, b.T))
        return call


def w4a4(case: Case) -> Iterator[Entry]:
    m, n, k = case["m"], case["n"], case["k"]
    int8, ops = CublasLtInt8(m, n, k), 2 * m * n * k

    def fp8() -> Call:
        one = torch.ones((), device="cuda")
        a, b = randn(m, k, dtype=FP8), randn(n, k, dtype=FP8).T
        return bind(torch._scaled_mm, a, b, one, one, out_dtype=torch.float32, use_fast_accum=True)

    for algorithm in int8.algorithms():
        yield "cublaslt-int8", bind(int8.make_call, algorithm), ops, m * k + n * k + 4 * m * n
    yield "cublaslt-fp8", fp8, ops, m * k + n * k + 4 * m * n
    yield from linear(case)


def w4a16(case: Case) -> Iterator[Entry]:
    m, n, k = case["m"], case["n"], case["k"]
    group = k if case["group_size"] == -1 else case["group_size"]

    def tinygemm() -> Call:
        if group not in TINYGEMM_GROUPS:
            raise ValueError(f"it takes groups of {TINYGEMM_GROUPS}, not {group}")
        packed = torch._convert_weight_to_int4pack(randint(0, 256, n, k // 2, dtype=torch.uint8), 8)
        return bind(torch._weight_int4pack_mm, randn(m, k), packed, group, randn(k // group, n, 2))

    activations = 2 * (m * k + m * n)
    yield "torch-int4pack", tinygemm, 2 * m * n * k, activations + n * k // 2 + 4 * n * k // group
    yield from linear(case)


def linear(case: Case) -> Iterator[Entry]:
    m, n, k = case["m"], case["n"], case["k"]
    size = 2 * (m * k + n * k + m * n)
    yield "cublas-bf16", lambda: bind(torch.mm, randn(m, k), randn(n, k).T), 2 * m * n * k, size


def rows(case: Case) -> Iterator[Entry]:
    shape = case["rows"], case["columns"]
    dtype = {"bf16": BF16, "f16": torch.float16, "f32": torch.float32}[case["type"]]

    def copy() -> Call:
        source = randn(*shape, dtype=dtype)
        return bind(torch.empty_like(source).copy_, source)

    yield "torch-copy", copy, 0, 2 * math.prod(shape) * dtype.itemsize


def moe_layer(
    x: torch.Tensor, gate_up: torch.Tensor, down: torch.Tensor, shares: torch.Tensor, ids: torch.Tensor
) -> torch.Tensor:
    """Sorts the slots by expert for CUTLASS's grouped GEMM, with nothing read back."""
    experts, slots = ids.flatten().sort()
    bounds = torch.arange(1, len(down) + 1, device=x.device, dtype=torch.int32)
    ends = torch.searchsorted(experts, bounds, out_int32=True)
    gates, ups = torch._grouped_mm(x[slots // ids.shape[1]], gate_up.mT, offs=ends).chunk(2, dim=-1)
    outputs = torch._grouped_mm(torch.nn.functional.silu(gates) * ups, down.mT, offs=ends)
    places = torch.empty_like(slots).scatter_(0, slots, torch.arange(len(slots), device=x.device))
    return (outputs[places].view(*ids.shape, -1) * shares[..., None]).sum(1).to(x.dtype)


def moe(case: Case) -> Iterator[Entry]:
    tokens, hidden, inner, experts, top = (
        case[key] for key in ("tokens", "hidden", "inner", "experts", "top")
    )

    def using(function: Callable[..., torch.Tensor]) -> Call:
        gate_up, down = randn(experts, 2 * inner, hidden), randn(experts, hidden, inner)
        ids = torch.tensor(case["ids"], device="cuda", dtype=torch.int32).view(tokens, top)
        weights = gate_up.mul_(hidden**-0.5), down.mul_(inner**-0.5)
        return bind(function, randn(tokens, hidden), *weights, torch.rand(tokens, top, device="cuda"), ids)

    torch.compiler.reset()
    expert = 6 * hidden * inner
    ops, size = expert * tokens * top, expert * len(set(case["ids"])) + 4 * tokens * hidden
    yield "torch-eager", bind(using, moe_layer), ops, size
    yield "torch-compile", bind(using, torch.compile(moe_layer, dynamic=False)), ops, size


def attention(case: Case) -> Iterator[Entry]:
    """The peers' keys and values lie in one piece, even where ours are in pages."""
    batch, heads, key_heads, m, n, d = (case[key] for key in ("batch", "heads", "kv_heads", "m", "n", "d"))
    if case["causal"] and m != n:
        raise ValueError("PyTorch's causal mask is ours only where m is n")

    def attend(backend: SDPBackend, *tensors: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(
                *tensors, is_causal=case["causal"], enable_gqa=heads != key_heads
            )

    def using(backend: SDPBackend) -> Call:
        keys, values = (randn(batch, key_heads, n, d) for _ in range(2))
        return bind(attend, backend, randn(batch, heads, m, d), keys, values)

    ops = (2 if case["causal"] else 4) * batch * heads * m * n * d
    size = 4 * batch * d * (heads * m + key_heads * n)
    yield "cudnn", bind(using, SDPBackend.CUDNN_ATTENTION), ops, size
    yield "flash-attention-2", bind(using, SDPBackend.FLASH_ATTENTION), ops, size


SUITES = {
    suite.__name__: suite for suite in (ragged, grouped, softmax, w4a4, w4a16, rows, moe, attention, linear)
}


# The peers of the latest case, by its suite, its name and, for a task, its type.
staged: dict[tuple[str, str, str | None], dict[str, Replays]] = {}


def stage(suite: str, case: Case, wanted: Container[str] | None) -> dict[str, Replays]:
    algorithms: dict[str, list[Replays]] = {}
    for peer, make_call, ops, size in SUITES[suite](case):
        if wanted is not None and peer not in wanted:
            continue
        try:
            replays = Replays(make_call, ops, size)
            algorithms.setdefault(peer, []).append(replays)
        except Exception as error:  # One peer's failure, of whatever kind, must not stop the others.
            print(f"{suite} {case['name']} {peer}: not timed: {str(error)[:150]}", file=sys.stderr)
    return {peer: fastest(choices) for peer, choices in algorithms.items()}


def fastest(choices: list[Replays]) -> Replays:
    if len(choices) == 1:
        return choices[0]
    total = dict.fromkeys(choices, 0.0)
    for choice in both_orders(choices):
        total[choice] += choice.time_us()
    return min(choices, key=total.__getitem__)


def time_case(suite: str, case: Case, wanted: Container[str] | None) -> dict[str, tuple[float, int, int]]:
    """The microseconds, operations and bytes of each wanted peer. It leaves the GPU idle.

    The first call for a case sets up its peers, and later calls choose among those.
    """
    key = suite, case["name"], case.get("type")
    if key not in staged:
        staged.clear()
        torch.cuda.empty_cache()
        staged[key] = stage(suite, case, wanted)
    return {
        peer: (replays.time_us(), *replays.work)
        for peer, replays in staged[key].items()
        if wanted is None or peer in wanted
    }


def warm_up(suites: Container[str]) -> None:
    """Pays for starting CUDA, cuBLAS and PyTorch's compiler, while our kernels compile."""
    a = randn(64, 64)
    torch.mm(a, a)
    if "softmax" in suites or "moe" in suites:
        torch.compile(lambda a: torch.softmax(a @ a, dim=-1), dynamic=False)(a)
    torch.cuda.synchronize()


def device_name() -> str:
    return torch.cuda.get_device_name()
