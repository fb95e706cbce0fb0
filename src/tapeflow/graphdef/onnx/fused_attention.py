"""The ops into which ONNX Runtime's optimiser merges attention."""

from functools import reduce

import numpy as np

from tapeflow.core.errors import ModelFormatError, ShapeError
from tapeflow.core.sizes import indicator, maximum, surely
from tapeflow.core.tensor import Tensor
from tapeflow.graphdef.onnx.attention import (
    after,
    by_heads,
    capped,
    count_up,
    join_heads,
    lags,
    per_example,
    rotated,
    scores_of,
    split_heads,
)
from tapeflow.graphdef.onnx.convolution import plus
from tapeflow.graphdef.onnx.integers import Types
from tapeflow.graphdef.onnx.quantized_products import multiplied, quantized
from tapeflow.graphdef.onnx.windows import Ints
from tapeflow.graphdef.registry import graph_op
from tapeflow.kernels.checks import check_rank, choice, only_integer
from tapeflow.ops.logic import where
from tapeflow.ops.slicing import concat, stack

_LOWEST = float(np.finfo(np.float32).min)


def _require_off(**options: float) -> None:
    if used := [name for name, value in options.items() if value]:
        raise ModelFormatError(f"{used[0]} is not supported; optimise the model without it")


def _visible(mask: Tensor, batch: int, keys: int) -> Tensor:
    """A mask marks keys, or pairs of query and key. A vector holds ends, and perhaps starts."""
    check_rank("attention", "the mask", mask.shape, 1, 2, 3)
    if mask.ndim > 1:
        return (mask > 0).expand_dims(1) if mask.ndim == 3 else (mask > 0)[:, None, None]
    if not surely(mask.size == 2 * batch):
        return count_up(keys) < mask.reshape((batch, 1, 1, 1))
    ends, starts = map(per_example, mask.split(2))
    return (count_up(keys) < ends) & (count_up(keys) >= starts)


@graph_op("MultiHeadAttention", domain="com.microsoft")
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    """Keys and values that are already cut into heads have had their bias."""
    if key is None or value is None:
        raise ModelFormatError("packed keys and values are not supported; optimise for a CPU")
    if bias is not None:
        of_query, of_key, of_value = bias.split([query.shape[-1], query.shape[-1], -1])
        query += of_query
        key, value = (key, value) if key.ndim == 4 else (key + of_key, value + of_value)
    key = after(past_key, split_heads(key, num_heads))
    value = after(past_value, split_heads(value, num_heads))
    scores = plus(scores_of(split_heads(query, num_heads), key, scale or None), attention_bias)
    batch, _, steps, keys = scores.shape
    if mask is not None:
        scores += where(_visible(mask, batch, keys), 0.0, mask_filter_value)
    if unidirectional:
        # A single query sees every key.
        offset = (0 if past_key is None else past_key.shape[2]) + keys * indicator(steps == 1)
        scores = where(lags(scores, offset) >= 0, scores, _LOWEST)
    return [join_heads(by_heads(scores.softmax(), value)), key, value]


@graph_op("Attention", domain="com.microsoft")
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
    qkv_hidden_sizes: Ints = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    output_count: int,
) -> list[Tensor]:
    """The weights give queries, keys and values side by side. `past` stacks keys and values."""
    _require_off(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    parts = plus(x @ weights, bias).split(qkv_hidden_sizes or 3, -1)
    settings = num_heads, scale, mask_filter_value, unidirectional
    return _self_attention(parts, mask, past, attention_bias, output_count, *settings)


@graph_op("QAttention", domain="com.microsoft")
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    output_count: int,
    input_types: Types,
) -> list[Tensor]:
    _require_off(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    left = quantized(x, x_zero, input_types, 0, 6)
    sums = multiplied(left, quantized(weights, weight_zero, input_types, 1, 7))
    y = sums * (x_scale * weight_scale) + bias
    settings = num_heads, scale, mask_filter_value, unidirectional
    return _self_attention(y.split(3, -1), mask, past, None, output_count, *settings)


def _self_attention(
    parts: list[Tensor],
    mask: Tensor | None,
    past: Tensor | None,
    attention_bias: Tensor | None,
    output_count: int,
    num_heads: int,
    scale: float,
    mask_filter_value: float,
    unidirectional: int,
) -> list[Tensor]:
    query, key, value = parts
    past_key, past_value = (None, None) if past is None else past.unstack()
    y, *present = multi_head_attention(
        *(query, key, value, None, mask, attention_bias, past_key, past_value),
        num_heads=num_heads,
        scale=scale,
        mask_filter_value=mask_filter_value,
        unidirectional=unidirectional,
    )
    return [y, stack(present)] if output_count > 1 else [y]


@graph_op("GroupQueryAttention", domain="com.microsoft", value_inputs=["total_length"])
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: int,
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 1e-6,
) -> list[Tensor]:
    """Each example's cache has its own length, and its new steps end at `last_positions`."""
    _require_off(qk_output=qk_output, sliding_window_cache=sliding_window_cache)
    _require_off(k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    if key is None or value is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        query, key, value = split_heads(query, sum(counts)).split(counts, 1)
    query = split_heads(query, num_heads)
    key, value = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    batch, _, steps, _ = query.shape
    ends = last_positions.reshape((batch, 1)) + 1
    # A first prompt may be padded at its end.
    starts = (ends - steps).maximum(0)
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ModelFormatError("do_rotary needs cos_cache and sin_cache")
        places = starts + count_up(steps) if position_ids is None else position_ids
        angles = cos_cache.gather(places), sin_cache.gather(places)
        query, key = (rotated(x, *angles, rotary_interleaved) for x in (query, key))
    total = only_integer("GroupQueryAttention", "total_sequence_length", total_length)
    key, value = _cached(past_key, key, starts, total), _cached(past_value, value, starts, total)

    scores = capped(scores_of(query, key[:, :, :total], scale or None), softcap)
    behind, visible = lags(scores, per_example(starts)), [count_up(total) < per_example(ends)]
    visible += [behind >= 0] if causal else []
    visible += [behind < local_window_size] if local_window_size >= 0 else []
    scores = where(reduce(Tensor.logical_and, visible), plus(scores, attention_bias), _LOWEST)
    if head_sink is not None or smooth_softmax == 1:
        # One more score takes a share of the weight, and has no value.
        sink = plus(
            scores[..., :1].zeros_like(),
            head_sink if head_sink is None else head_sink[:, None, None],
        )
        weights = concat([sink, scores], -1).softmax()[..., 1:]
    else:
        weights = scores.softmax()
    return [join_heads(by_heads(weights, value[:, :, :total])), key, value]


def _cached(past: Tensor | None, new: Tensor, starts: Tensor, total: int) -> Tensor:
    """Return the cache with each example's new steps written from its start on, and then zeros."""
    held, steps = 0 if past is None else past.shape[2], new.shape[2]
    places = count_up(maximum(total, held))
    since = places - starts
    sources = where(since < 0, places, since.minimum(steps - 1) + held)
    is_written = (since < steps)[:, None, :, None]
    return where(is_written, after(past, new).gather(sources, 2, batch_dims=1), 0)


@graph_op("RotaryEmbedding", domain="com.microsoft")
def rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """A vector of one position is that of the first step."""
    _require_off(is_packed_batching=is_packed_batching)
    choice("RotaryEmbedding", "scale", scale, (1.0,))
    check_rank("RotaryEmbedding", "cos_cache", cos_cache.shape, 2)
    if not (size := 2 * cos_cache.shape[1]) or rotary_embedding_dim not in (0, size):
        raise ShapeError(f"cos_cache has shape {cos_cache.shape}, which does not suit the heads")
    heads = split_heads(x, num_heads or x.shape[-1] // size)
    if position_ids.ndim < 2:
        position_ids = position_ids.reshape((1,)) + count_up(heads.shape[2])
    y = rotated(heads, cos_cache.gather(position_ids), sin_cache.gather(position_ids), interleaved)
    return y if x.ndim == 4 else join_heads(y)
