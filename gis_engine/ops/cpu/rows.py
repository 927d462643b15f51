"""The kernels that keep their tensors' precision. `gis_engine.models.layers` has each one's plain form."""

import torch
from torch import Tensor

from gis_engine.ops.cpu.bindings import Library, address, adjacent_channels, strided_rows


def normalise(library: Library, x: Tensor, gain: Tensor, shift: Tensor, eps: float) -> Tensor:
    """x `[..., C]`, gain and shift `[C]`."""
    assert gain.shape == shift.shape == x.shape[-1:] and gain.dtype == shift.dtype == x.dtype
    x, gain, shift = x.contiguous(), gain.contiguous(), shift.contiguous()
    out, length = torch.empty_like(x), x.shape[-1]
    inputs = x.data_ptr(), gain.data_ptr(), shift.data_ptr(), eps
    library.normalise(*inputs, out.data_ptr(), x.numel() // length, length, torch.get_num_threads())
    return out


def rotate_in_place(library: Library, x: Tensor, turns: Tensor) -> Tensor:
    """RoPE. x `[..., C]`, whose rows are evenly spaced; turns `[..., 2, C]`, for all of them or for each image."""
    length = x.shape[-1]
    rows = x.view(-1, length)
    assert turns.shape[:-2] == x.shape[1 - turns.ndim : -1] and turns.shape[-2:] == (2, length)
    assert turns.dtype == x.dtype and rows.stride(1) == 1
    turns = turns.contiguous()
    table = turns.data_ptr(), turns.numel() // (2 * length)
    library.rotate(rows.data_ptr(), rows.stride(0), *table, *rows.shape, torch.get_num_threads())
    return x


def attend(
    library: Library,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    heads: int,
    bias: Tensor | None,
    shared: tuple[Tensor, Tensor, Tensor] | None = None,
) -> Tensor:
    """query `[B, N, C]`, key `[B, M, C]`, value `[B, M, D]`, bias `[B, M]` -> `[B, N, D]`.

    shared: further keys `[S, C]` and values `[S, D]` for all B, and their bias `[B, S]`.
    """
    (images, queries, channels), (_, keys, depth) = query.shape, value.shape
    assert key.shape == (images, keys, channels) and value.shape[0] == images
    assert query.dtype == key.dtype == value.dtype
    out = query.new_empty((images, queries, depth))
    bias = None if bias is None else bias.float().expand(images, keys).contiguous()
    query, key, value = adjacent_channels(query), adjacent_channels(key), adjacent_channels(value)
    rows = *strided_rows(query), *strided_rows(key), *strided_rows(value)
    further: tuple[int | None, ...] = None, None, None, 0
    if shared:
        count = len(shared[0])
        assert [x.shape for x in shared] == [(count, channels), (count, depth), (images, count)]
        shared = (
            shared[0].to(key.dtype).contiguous(),
            shared[1].to(key.dtype).contiguous(),
            shared[2].float().contiguous(),
        )
        further = *map(address, shared), count
    sizes = images, queries, keys, heads, channels // heads, depth // heads
    library.attend(*rows, address(bias), *further, out.data_ptr(), *sizes, torch.get_num_threads())
    return out
