import pytest
import torch
import transformers
from references import TINY, expect_near

import warpweft.transformers  # noqa: F401

SIZES = {
    "vocab_size": 99,
    "hidden_size": 48,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
MIXTURE = {"num_experts_per_tok": 2, "moe_intermediate_size": 24}
CONFIGS = {
    # Plain experts, and heads whose size is no multiple of 8.
    "qwen3_moe": MIXTURE | {"num_experts": 6, "head_dim": 12},
    # Transposed experts with biases and a gate of their own; sinks and a window.
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 16, "sliding_window": 5},
    # Values that are shorter than keys.
    "deepseek_v3": MIXTURE
    | {
        "n_routed_experts": 4,
        "n_group": 1,
        "topk_group": 1,
        "first_k_dense_replace": 0,
        "num_key_value_heads": 4,
    }
    | {"q_lora_rank": 16, "kv_lora_rank": 16, "qk_nope_head_dim": 16, "qk_rope_head_dim": 8, "v_head_dim": 8},
    # A cap on the logits.
    "gemma2": {"head_dim": 16, "attn_logit_softcapping": 1.0, "sliding_window": 6},
}


def pair_of(kind, device):
    """One model under the eager implementations, and under ours."""
    models = []
    for name in ("eager", "warpweft"):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **SIZES | CONFIGS[kind])
        options = {"attn_implementation": name} | (
            {} if kind == "gemma2" else {"experts_implementation": name}
        )
        model = transformers.AutoModelForCausalLM.from_config(config, **options)
        for parameter in (each for name, each in model.named_parameters() if name.endswith("bias")):
            torch.nn.init.normal_(parameter)
        models.append(model.to(device).eval())
    return models


@pytest.mark.parametrize("kind", CONFIGS)
@pytest.mark.parametrize("padding", [[], [0, 1, 2], [8, 9, 10]], ids=["none", "left", "right"])
@torch.no_grad()
def test_logits_match_for_padded_batches(kind, padding, device):
    tokens, mask = (
        torch.randint(2, 99, (2, 11), device=device),
        torch.ones(2, 11, dtype=torch.long, device=device),
    )
    mask[0, padding] = 0
    theirs, ours = (model(tokens, attention_mask=mask).logits[mask == 1] for model in pair_of(kind, device))
    expect_near(ours, theirs, 1e-4)


@pytest.mark.parametrize("kind", CONFIGS)
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("padding", [0, 3])
def test_generating_matches(kind, cache, padding, device):
    tokens, mask = (
        torch.randint(2, 99, (2, 7), device=device),
        torch.ones(2, 7, dtype=torch.long, device=device),
    )
    mask[0, :padding] = 0
    options = {
        "max_new_tokens": 5,
        "do_sample": False,
        "cache_implementation": cache,
        "disable_compile": True,
    }
    options |= {"return_dict_in_generate": True, "output_logits": True}
    theirs, ours = (model.generate(tokens, attention_mask=mask, **options) for model in pair_of(kind, device))
    assert torch.equal(ours.sequences, theirs.sequences)
    expect_near(torch.stack(ours.logits), torch.stack(theirs.logits), 1e-4)


@torch.no_grad()
def test_a_model_with_attention_of_its_own_stays_right():
    config, tokens = transformers.XGLMConfig(**SIZES, attention_heads=4, ffn_dim=32), torch.arange(2, 9)[None]
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="warpweft").eval()
    logits, model.config._attn_implementation = model(tokens).logits, "eager"
    expect_near(logits, model(tokens).logits)


@torch.no_grad()
def test_a_model_compiles_whole():
    (theirs, ours), tokens = pair_of("qwen3_moe", "cpu"), torch.arange(2, 9)[None]
    expect_near(
        torch.compile(ours, fullgraph=True, backend="aot_eager")(tokens).logits, theirs(tokens).logits, 1e-4
    )


def test_sparse_attention_is_refused():
    heads, attend = torch.ones(1, 1, 2, 8), transformers.AttentionInterface()["warpweft"]
    with pytest.raises(ValueError, match="block_indices"):
        attend(None, heads, heads, heads, None, block_indices=torch.zeros(1))


@torch.no_grad()
def test_a_saved_model_runs_our_operators():
    load, tokens = transformers.AutoModelForCausalLM.from_pretrained, torch.arange(9)[None]
    ours = load(TINY, dtype=torch.float32, experts_implementation="warpweft", attn_implementation="warpweft")
    with torch.profiler.profile() as profile:
        logits = ours(tokens).logits
    assert {"warpweft::moe", "warpweft::attention"} <= {event.name for event in profile.events()}
    expect_near(logits, load(TINY, dtype=torch.float32)(tokens).logits, 1e-4)


@pytest.mark.parametrize("trained", ["", "gate_up_proj", "down_proj", "mlp.gate."])
def test_experts_can_be_trained(trained, device):
    tokens, gradients = torch.randint(2, 99, (2, 7), device=device), []
    for model in pair_of("qwen3_moe", device):
        model.set_attn_implementation("eager")
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(trained in name)
        model(tokens, labels=tokens).loss.backward()
        gradients.append(
            torch.cat([each.grad.flatten() for each in model.parameters() if each.requires_grad])
        )
    expect_near(gradients[1], gradients[0], 1e-4)


def test_dropout_is_refused():
    _, model = pair_of("qwen3_moe", "cpu")
    model.model.layers[0].self_attn.attention_dropout = 0.1
    with pytest.raises(ValueError, match="no dropout"):
        model.train()(torch.ones(1, 3, dtype=torch.long))
