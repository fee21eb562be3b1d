"""Gives transformers the weights of a GGUF file, as the gguf package dequantises them."""

import gguf
import torch
from transformers import GraniteMoeConfig, GraniteMoeForCausalLM

SETTINGS = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "num_local_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "max_position_embeddings": "context_length",
    "embedding_multiplier": "embedding_scale",
    "attention_multiplier": "attention.scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "rope_theta": "rope.freq_base",
}
RENAMED = {
    "input_layernorm": "attn_norm",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "block_sparse_moe.router.layer": "ffn_gate_inp",
    "block_sparse_moe.output_linear": "ffn_down_exps",
}


def read(path: str) -> tuple[dict[str, int | float], dict[str, torch.Tensor]]:
    """The settings and the f32 tensors, under the names that a model's folder has for them."""
    reader = gguf.GGUFReader(path)
    stored = {tensor.name: tensor for tensor in reader.tensors}

    def values(name: str) -> torch.Tensor:
        tensor = stored[f"{name}.weight"]
        return torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))

    def in_halves(rows: torch.Tensor, heads: int) -> torch.Tensor:
        """GGUF has the rows of each pair that the rotary embedding turns side by side."""
        return rows.reshape(heads, -1, 2, rows.shape[1]).transpose(1, 2).reshape(rows.shape)

    settings = {name: reader.fields[f"granitemoe.{key}"].contents() for name, key in SETTINGS.items()}
    tensors = {"embed_tokens": values("token_embd"), "norm": values("output_norm")}
    for layer in range(settings["num_hidden_layers"]):
        block = f"blk.{layer}"
        own = {name: values(f"{block}.{other}") for name, other in RENAMED.items()}
        own["self_attn.q_proj"] = in_halves(values(f"{block}.attn_q"), settings["num_attention_heads"])
        own["self_attn.k_proj"] = in_halves(values(f"{block}.attn_k"), settings["num_key_value_heads"])
        gate_up = [values(f"{block}.ffn_{part}_exps") for part in ("gate", "up")]
        own["block_sparse_moe.input_linear"] = torch.cat(gate_up, dim=1)
        tensors |= {f"layers.{layer}.{name}": tensor for name, tensor in own.items()}
    settings["vocab_size"] = len(tensors["embed_tokens"])
    settings["eos_token_id"] = reader.fields["tokenizer.ggml.eos_token_id"].contents()
    return settings, {f"model.{name}.weight": tensor for name, tensor in tensors.items()}


def build(
    settings: dict[str, int | float], tensors: dict[str, torch.Tensor], dtype: torch.dtype
) -> GraniteMoeForCausalLM:
    config = GraniteMoeConfig.from_dict(settings | {"tie_word_embeddings": True})
    return GraniteMoeForCausalLM.from_pretrained(None, config=config, state_dict=tensors, dtype=dtype)
