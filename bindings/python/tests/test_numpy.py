import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch
from references import NAMES, TINY, call_of, check

import warpweft


def on_arrays(name, *tensors, convert=np.asarray, device=None, **options):
    def array(each):
        return convert(each.numpy()) if isinstance(each, torch.Tensor) else each

    options = {key: array(each) for key, each in options.items()}
    result = getattr(warpweft, name)(*map(array, tensors), device=device, **options)
    assert type(result) is np.ndarray
    return torch.from_numpy(result)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


CONVERSIONS = {
    "read-only": read_only,
    "backwards": lambda array: np.flip(np.flip(array).copy()),
    "fortran": np.asfortranarray,
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "unaligned": lambda array: np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(
        array.shape
    ),
    "int64": lambda array: array.astype(np.int64) if array.dtype.kind == "i" else array,
}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_arrays_of_any_layout(name, conversion):
    check(name, *call_of(name), run=partial(on_arrays, name, convert=CONVERSIONS[conversion]))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("backend", ["wgpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_arrays_can_be_sent_to_a_backend(name, backend):
    for tokens in (3, 0):
        check(
            name,
            *call_of(name, dtype=torch.float16, tokens=tokens),
            run=partial(on_arrays, name, device=backend),
        )


def test_a_layer_serves_several_backends():
    layer = warpweft.open(TINY / "model.gguf")["blk.0.attn_q"]
    x = torch.randn(2, 2 * layer.shape[1])[:, 1 : 1 + layer.shape[1]]
    for backend in ("cpu", "wgpu"):
        check("linear", x, layer, run=partial(on_arrays, "linear", device=backend))


def test_a_boolean_mask():
    check(
        "attention",
        *call_of("attention"),
        mask=torch.rand(1, 1, 9, 20) > 0.5,
        run=partial(on_arrays, "attention"),
    )


def test_errors():
    x, offs = np.ones((4, 4), np.float32), np.array([9], np.int32)
    for call, kind, message in [
        (lambda: warpweft.linear(np.ones((4, 4)), x), TypeError, "x is f64"),
        (lambda: warpweft.linear(x, torch.ones(4, 4)), TypeError, "weight cannot be used: it is a Tensor"),
        (lambda: warpweft.linear(x, x.astype(str)), TypeError, "weight cannot be used"),
        (lambda: warpweft.linear(x, x, device="metal"), ValueError, "unknown backend 'metal'"),
        (lambda: warpweft.grouped_mm(x, x[None], offs, device="wgpu"), ValueError, "offs: "),
    ]:
        with pytest.raises(kind, match=message):
            call()


def test_slices_and_transposes_are_not_copied():
    weights = np.ones((1000, 1003), np.float32)
    tracemalloc.start()
    for weight in (weights[:, 3:], weights[:, 1:1001].T):
        assert warpweft.linear(weights[:1, :1000], weight).tolist() == [[1000.0] * 1000]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weights.nbytes / 10


@pytest.mark.parametrize(
    "program",
    [
        "sys.modules['torch'] = None; x = numpy.ones((2, 2), 'f')",
        "import torch; x = torch.ones(2, 2)",
    ],
    ids=["never", "later"],
)
def test_pytorch_may_be_imported(program):
    script = f"import sys, numpy, warpweft; assert 'torch' not in sys.modules; {program}; assert warpweft.linear(x, x).sum() == 8"
    subprocess.run([sys.executable, "-c", script], check=True)
