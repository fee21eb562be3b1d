"""torch.compile, streams and CUDA graphs."""

import pytest
import torch
from references import NAMES, TINY, call_of, check, expect_near
from torch.fx.experimental.proxy_tensor import make_fx

import warpweft


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function, **options):
    """Traced whole and through autograd. Only a GPU's tests also generate code, which takes a CPU long."""
    return torch.compile(function, fullgraph=True, **{"backend": "aot_eager"} | options)


@pytest.mark.parametrize("name", NAMES)
def test_an_operation_compiles_whole_for_any_number_of_tokens(name, device):
    function = compiled(
        getattr(warpweft, name), dynamic=True, backend="inductor" if device == "cuda" else "aot_eager"
    )
    for tokens in (9, 12):
        check(name, *call_of(name, device, tokens=tokens), run=function)


def test_operators_describe_their_results():
    operators, (x, weight, bias) = torch.ops.warpweft, call_of("linear")
    (a, b, offs), (tokens, gate_up, down, weights, ids) = call_of("grouped_mm"), call_of("moe")
    for operator, arguments in [
        (operators.linear, (x, weight, 0, bias, 0)),
        (operators.grouped_mm, (a.requires_grad_(), b.requires_grad_(), offs)),
        (operators.softmax_mm, (*call_of("softmax_mm"), 0.5, True)),
        (operators.moe, (tokens, gate_up, 0, down, 0, weights, ids, "silu")),
        (operators.attention, (*call_of("attention"), True, None, None, None, None)),
    ]:
        assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}


def test_tracers_and_transforms_see_the_operator():
    x, weight, _ = call_of("linear")

    def layer(x):
        return warpweft.linear(x, weight)

    for seen in (make_fx(layer)(x + 1), torch.jit.trace(layer, x + 1), torch.vmap(layer)):
        check("linear", x, weight, run=lambda x, _: seen(x))
    check("linear", torch.complex(x, x).conj().imag[:, :1], weight[:, :1])


def test_layers_compile():
    model = warpweft.open(TINY / "model.gguf")
    function = compiled(warpweft.linear)
    # They are more than the compiler would compile one by one.
    for layer in [model[f"blk.{index}.attn_{part}"] for index in (0, 1) for part in "qkv" * 2]:
        check("linear", torch.randn(3, layer.shape[1]), layer, run=function)


def test_a_compiled_call_refuses_only_the_backward_pass():
    x, weight, _ = call_of("linear")
    result = check("linear", x, weight.requires_grad_(), run=compiled(warpweft.linear))
    with pytest.raises(NotImplementedError, match="no backward pass"):
        result.sum().backward()


@pytest.mark.cuda
@pytest.mark.parametrize("name", NAMES)
def test_a_call_follows_the_current_stream(name):
    function, (first, *rest) = getattr(warpweft, name), call_of(name, "cuda", torch.float16)
    expected, late = function(first, *rest), torch.zeros_like(first)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        function(late, *rest)
        torch.cuda._sleep(50_000_000)
        assert torch.equal(function(late.copy_(first), *rest), expected)


@pytest.mark.cuda
@pytest.mark.parametrize("name", NAMES)
def test_a_graph_replays_on_new_values_after_other_calls(name):
    function, arguments = getattr(warpweft, name), call_of(name, "cuda", torch.bfloat16, tokens=70)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph, stream=stream):
        result = function(*arguments)
    # More shapes than a stream keeps plans for.
    with torch.cuda.stream(stream):
        x, weight, _ = call_of("linear", "cuda", tokens=300)
        for rows in range(300):
            warpweft.linear(x[:1], x[:rows])
    torch.cuda.synchronize()
    for own, new in zip(arguments, call_of(name, "cuda", torch.bfloat16, tokens=70)):
        own.copy_(new)
    graph.replay()
    check(name, *arguments, run=lambda *_: result)


@pytest.mark.cuda
def test_a_block_compiles_to_graphs():
    layer = warpweft.open(TINY / "model.gguf")["blk.0.attn_q"]

    def block(x, *rest):
        return warpweft.linear(warpweft.moe(x, *rest)[:, : layer.shape[1]].tanh(), layer)

    function = compiled(block, backend="inductor", mode="reduce-overhead")
    for _ in range(4):
        arguments = call_of("moe", "cuda", torch.float16)
        expect_near(function(*arguments), block(*arguments))


def test_a_graph_never_finds_another_layer():
    model = warpweft.open(TINY / "model.gguf")
    number = model["blk.0.attn_q"]._number
    other = model["blk.0.attn_output"]
    with pytest.raises(ValueError, match="a Layer that is gone"):
        torch.ops.warpweft.linear(torch.ones(1, other.shape[1]), None, number, None, other.shape[0])


@pytest.mark.cuda
def test_a_graph_keeps_its_layer():
    model, graph = warpweft.open(TINY / "model.gguf"), torch.cuda.CUDAGraph()
    x = torch.randn(3, 64, device="cuda").half()
    with torch.cuda.graph(graph):
        result = warpweft.linear(x, model["blk.0.attn_q"])
    warpweft.linear(x, other := model["blk.0.attn_output"])
    graph.replay()
    check("linear", x, model["blk.0.attn_q"], run=lambda *_: result)
    assert other.shape == (64, 64)
