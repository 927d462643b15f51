"""The local distance in standard ONNX nodes. As in `portable`, the square is expanded in fp32."""

import math

from gis_engine.ops.onnx_forms import FLOAT, Body, Tiling


def build(body: Body, tiling: Tiling, dtype: int) -> None:
    """The function's inputs are named as the operation's arguments."""
    target, neighbor = (body.Cast(name, to=FLOAT) for name in ("target", "neighbor"))
    target_half, neighbor_half = (body.Mul(body.ReduceSum(body.Mul(x, x), [3]), 0.5) for x in (target, neighbor))
    members = body.Greater(body.Transpose(body.Cast("mask", to=FLOAT), perm=[0, 2, 3, 1]), 0.5)
    costs = body.Transpose(tiling.halos(body.Where(members, neighbor_half, math.inf)), perm=[0, 1, 3, 2])
    products = tiling.windowed(body.dot_products(tiling.tiles(target), tiling.halos(neighbor)))
    # [B, T, n, K, m]
    pairs = body.Sub(body.Unsqueeze(costs, [2]), body.Unsqueeze(products, [3]))
    least = body.Add(tiling.grid(body.ReduceMin(pairs, [4], keepdims=0)), target_half)
    # tanh is 1 in fp32 long before the upper bound, which keeps infinity from its approximations.
    body.Cast(body.Transpose(body.Tanh(body.Clip(least, 0.0, 20.0)), perm=[0, 3, 1, 2]), to=dtype)
