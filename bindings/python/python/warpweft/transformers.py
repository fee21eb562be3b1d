"""Importing this lets `transformers` take `experts_implementation="warpweft"` and `attn_implementation="warpweft"`."""

import functools
import sys
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.activations import ACT2FN
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS, _default_apply_gate
from transformers.masking_utils import eager_mask, sdpa_mask

from ._operations import Activation, attention, grouped_mm, moe

__all__: list[str] = []

_NAMES: dict[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}
_ACTIVATIONS = {type(ACT2FN[theirs]): ours for theirs, ours in _NAMES.items()}
# A head's size is padded to a multiple of this.
_SIZE_STEP = 8
# Of sparse attention, and sinks that differ from token to token. Other options make no difference, or are in the mask.
_REFUSED_OPTIONS = ["output_attentions", "indices", "block_indices", "sinks"]


def _fused_activation(experts: Any) -> Activation | None:
    """That of experts which `moe` can run whole."""
    is_plain = experts.has_gate and experts.is_concatenated and not experts.has_bias
    if not is_plain or type(experts)._apply_gate is not _default_apply_gate:
        return None
    if getattr(experts, "has_post_expert_norm", False):
        return None
    return _ACTIVATIONS.get(type(getattr(experts, "act_fn", None)))


def _experts(experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    x, down, activation = (
        hidden_states.to(experts.down_proj.dtype),
        experts.down_proj,
        _fused_activation(experts),
    )
    # Where ranks share the experts, an id past the last stands for another rank's.
    ids = top_k_index.int().masked_fill(top_k_index >= down.shape[0], -1)
    inputs = [x, top_k_weights, *experts.parameters()]
    if activation is None or torch.is_grad_enabled() and any(each.requires_grad for each in inputs):
        return _experts_in_steps(experts, x, ids, top_k_weights).to(hidden_states.dtype)
    gate_up, down = (each.mT if experts.is_transposed else each for each in (experts.gate_up_proj, down))
    return moe(x, gate_up, down, top_k_weights, ids, activation=activation).to(hidden_states.dtype)


def _experts_in_steps(experts: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """Two grouped products around the model's own gate. This way has gradients."""
    count, (tokens, top) = experts.down_proj.shape[0], ids.shape
    sorted_ids, slots = ids.masked_fill(ids < 0, count).flatten().sort()
    numbers = torch.arange(count, dtype=ids.dtype, device=ids.device)
    offs = torch.searchsorted(sorted_ids, numbers, right=True, out_int32=True)
    sorted_ids = sorted_ids.clamp(max=count - 1).long()

    def project(rows: Tensor, name: str) -> Tensor:
        matrices = getattr(experts, name)
        products = grouped_mm(
            rows.to(matrices.dtype), matrices if experts.is_transposed else matrices.mT, offs
        )
        return products + getattr(experts, f"{name}_bias")[sorted_ids] if experts.has_bias else products

    rows = x[slots // top]
    inner = (
        experts._apply_gate(project(rows, "gate_up_proj"))
        if experts.has_gate
        else experts.act_fn(project(rows, "up_proj"))
    )
    outputs = project(inner, "down_proj")
    if getattr(experts, "has_post_expert_norm", False):
        outputs = experts._apply_post_expert_norm(outputs, sorted_ids)
    outputs = outputs[slots.argsort()].view(tokens, top, outputs.shape[-1])
    return (outputs.float() * weights.masked_fill(ids < 0, 0).unsqueeze(-1)).sum(1)


def _with_bias(mask: Tensor | None, bias: Tensor) -> Tensor:
    if mask is None:
        return bias
    return bias.where(mask, -torch.inf) if mask.dtype == torch.bool else bias + mask


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    position_bias: Tensor | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **options: object,
) -> tuple[Tensor, None]:
    if dropout > 0:
        raise ValueError('attn_implementation="warpweft" has no dropout; call model.eval()')
    for name in _REFUSED_OPTIONS:
        if options.get(name) is not None and options[name] is not False:
            raise ValueError(f'attn_implementation="warpweft" cannot take {name}; use "eager" for this model')
    queries, mask = query.shape[2], attention_mask
    # With no mask, a prompt starts at the first key, and the rest of a static cache is empty.
    causal = bool(
        mask is None
        and queries > 1
        and (getattr(module, "is_causal", True) if is_causal is None else is_causal)
    )
    if causal:
        key, value = key[:, :, :queries], value[:, :, :queries]
    keys = key.shape[2]
    if mask is not None:
        mask = mask[..., :keys]
    if position_bias is not None:
        mask = _with_bias(mask, position_bias[..., :keys])

    size, value_size = query.shape[-1], value.shape[-1]
    padded = -(-max(size, value_size) // _SIZE_STEP) * _SIZE_STEP
    # Under autocast the values may be narrower than the others.
    heads = (each.to(value.dtype) for each in (query, key, value))
    q, k, v = (pad(each, (0, padded - each.shape[-1])) if each.shape[-1] < padded else each for each in heads)
    scale = size**-0.5 if scaling is None else scaling
    output = attention(q, k, v, causal, scale, mask=mask, softcap=softcap, sinks=s_aux)
    return output.transpose(1, 2)[..., :value_size].contiguous(), None


@functools.cache
def _all_models_support_sdpa(config_module: str) -> bool:
    module = sys.modules.get(config_module.replace(".configuration_", ".modeling_"))
    members = [each for each in vars(module).values() if isinstance(each, type)] if module else []
    models: list[Any] = [each for each in members if issubclass(each, PreTrainedModel)]
    return {model._supports_sdpa for model in models if model is not PreTrainedModel} == {True}


@torch.compiler.assume_constant_result
def _takes_sdpa_masks(config_module: str) -> bool:
    return _all_models_support_sdpa(config_module)


def _mask(*, config: object = None, **options: Any) -> Tensor | None:
    """A boolean one or none, as for sdpa. A model without sdpa may add its mask itself, and so gets floats."""
    return (sdpa_mask if _takes_sdpa_masks(type(config).__module__) else eager_mask)(config=config, **options)


ALL_EXPERTS_FUNCTIONS.register("warpweft", _experts)
AttentionInterface.register("warpweft", _attention)
AttentionMaskInterface.register("warpweft", _mask)
