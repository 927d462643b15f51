"""The operations in fp64 on whole tokens-by-tokens maps. They share no code or method with the package."""

import math

import torch


def flat(grid):
    return grid.cpu().double().flatten(1, 2)


def window_map(height, width, window):
    places = torch.cartesian_prod(torch.arange(height), torch.arange(width))
    return (places[:, None] - places).abs().amax(2) <= window // 2


def attention(
    query,
    key,
    value,
    window=13,
    scale=None,
    normalize="query",
    extra_key=None,
    extra_value=None,
    extra_bias=None,
    active=None,
):
    scale = 1 / math.sqrt(query.shape[3]) if scale is None else scale
    logits, values = scale * flat(query) @ flat(key).mT, flat(value)
    logits = logits.masked_fill(~window_map(*query.shape[1:3], window), -math.inf)
    if extra_key is not None:
        bias = 0 if extra_bias is None else extra_bias.cpu().double()[:, None]
        logits = torch.cat([logits, scale * flat(query) @ extra_key.cpu().double().mT + bias], 2)
        values = torch.cat([values, extra_value.cpu().double()], 1)
    result = (logits.softmax(2 if normalize == "query" else 1) @ values).view(value.shape)
    return result if active is None else result * active.cpu()[..., None]


def distance(target, neighbor, mask, window=13):
    squared = torch.cdist(flat(target), flat(neighbor), compute_mode="donot_use_mm_for_euclid_dist") ** 2
    allowed = window_map(*target.shape[1:3], window) & mask.cpu().flatten(2)[:, :, None]
    return torch.where(allowed, 1 - 2 * torch.sigmoid(-squared[:, None]), 1).amin(3).view(mask.shape)


def transfer(source_key, target_key, value):
    shares = torch.einsum("bsc,bpc->bsp", flat(source_key), flat(target_key)).log_softmax(2).exp()
    return torch.einsum("bsp,bsd->bpd", shares, flat(value)).unflatten(1, target_key.shape[1:3])
