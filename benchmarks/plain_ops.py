"""The operations as one would first write them in torch: the baselines of test_ops.py."""

import math

import torch
import torch.nn.functional as F
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

WINDOW = 13


def unfolded(grid):
    """[B, H, W, C] -> [B, C, 169, tokens]"""
    return F.unfold(grid.permute(0, 3, 1, 2), WINDOW, padding=WINDOW // 2).unflatten(1, (-1, WINDOW**2))


def columns(grid):
    """[B, H, W, C] -> [B, C, 1, tokens]"""
    return grid.flatten(1, 2).mT.contiguous()[:, :, None]


def window_softmax(centers, others):
    """[B, 1, 169, tokens]"""
    logits = unfolded(others).mul_(columns(centers)).sum(1, keepdim=True) * centers.shape[3] ** -0.5
    return logits.masked_fill(unfolded(torch.ones_like(others[..., :1])) == 0, -math.inf).softmax(2)


def unfold_attention(query, key, value):
    return unfolded(value).mul_(window_softmax(query, key)).sum(2).mT.reshape(value.shape)


def unfold_key_attention(query, key, value):
    spread = (window_softmax(key, query) * columns(value)).flatten(1, 2)
    return F.fold(spread, value.shape[1:3], WINDOW, padding=WINDOW // 2).permute(0, 2, 3, 1)


def unfold_distance(target, neighbor, mask):
    distances = (unfolded(neighbor).sub_(columns(target)).square_().sum(1, keepdim=True) / 2).tanh()
    members = unfolded(mask.permute(0, 2, 3, 1).to(target.dtype)) > 0
    return torch.where(members, distances, 1).amin(2).view(mask.shape)


def stored_transfer(source_key, target_key, value):
    shares = (source_key.flatten(1, 2) @ target_key.flatten(1, 2).mT).softmax(2)
    return (shares.mT @ value.flatten(1, 2)).view(value.shape)


def compiled_flex(grid, tile, block, compiler):
    """flex_attention for grids like `grid`, with tokens in tiles of `tile` and a mask in blocks of `block`.

    Tiles of one row are the usual order. Compact ones let it skip more, for the price of reordering.
    """
    (_, height, width, _), (rows, across) = grid.shape, tile

    def place(index):
        number, within = index // (rows * across), index % (rows * across)
        per_row = width // across
        return number // per_row * rows + within // across, number % per_row * across + within % across

    def near(image, head, p, q):
        (py, px), (qy, qx) = place(p), place(q)
        return ((py - qy).abs() <= WINDOW // 2) & ((px - qx).abs() <= WINDOW // 2)

    tokens = height * width
    mask = create_block_mask(near, None, None, tokens, tokens, device=grid.device, BLOCK_SIZE=block)
    attend = torch.compile(flex_attention, dynamic=False, backend=compiler)

    def run(*grids):
        tiled = [grid.unflatten(2, (-1, across)).unflatten(1, (-1, rows)).transpose(2, 3) for grid in grids]
        result = attend(*(tiles.flatten(1, 4)[:, None] for tiles in tiled), block_mask=mask)
        return result.reshape(tiled[2].shape).transpose(2, 3).reshape(grids[2].shape)

    return run


def masked_attention(grid, extra_bias):
    """scaled_dot_product_attention over all tokens and extras, with the window as a mask made beforehand."""
    places = torch.cartesian_prod(*(torch.arange(size, device=grid.device) for size in grid.shape[1:3]))
    window = ((places[:, None] - places).abs().amax(2) <= WINDOW // 2).float().log()
    parts = [window.expand(len(grid), -1, -1), extra_bias[:, None].expand(-1, len(places), -1)]
    mask = torch.cat(parts, 2).to(grid.dtype)[:, None]

    def run(query, key, value, window, scale, normalize, extra_key, extra_value, extra_bias, active):
        keys = torch.cat([key.flatten(1, 2), extra_key], 1)[:, None]
        values = torch.cat([value.flatten(1, 2), extra_value], 1)[:, None]
        result = F.scaled_dot_product_attention(query.flatten(1, 2)[:, None], keys, values, mask)
        return result.reshape(value.shape) * active[..., None]

    return run
