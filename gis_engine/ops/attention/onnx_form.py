"""Neighbourhood attention in standard ONNX nodes: matmuls of tiles with their halos."""

from gis_engine.ops.onnx_forms import FLOAT, Body, Tiling


def build(
    body: Body, tiling: Tiling, dtype: int, scale: float, normalize_keys: bool, has_extras: bool, has_active: bool
) -> None:
    """The function's inputs are named as the operation's arguments; the bias and `active` are fp32 and bool."""
    if normalize_keys:
        tiles = body.Cast(_spread(body, tiling, scale), to=dtype)
    else:
        tiles = _attend(body, tiling, dtype, scale, has_extras)
    result = tiling.grid(tiles)
    if has_active:
        body.Mul(result, body.Unsqueeze(body.Cast("active", to=dtype), [3]))


def _logits(body: Body, left: str, right: str, scale: float) -> str:
    products = body.Cast(body.dot_products(left, right), to=FLOAT)
    return products if scale == 1 else body.Mul(products, scale)


def _attend(body: Body, tiling: Tiling, dtype: int, scale: float, has_extras: bool) -> str:
    queries, values = tiling.tiles("query"), tiling.halos("value")
    near = tiling.windowed(_logits(body, queries, tiling.halos("key"), scale))
    if not has_extras:
        return body.MatMul(body.Cast(body.Softmax(near, axis=3), to=dtype), values)
    far = _logits(body, queries, body.Unsqueeze("extra_key", [1]), scale)
    far = body.Add(far, body.Unsqueeze("extra_bias", [1, 2]))
    shares = body.Cast(body.Softmax(body.Concat(near, far, axis=3), axis=3), to=dtype)
    near, far = (
        body.Slice(shares, [a], [b], [3]) for a, b in ((0, tiling.halo_tokens), (tiling.halo_tokens, 2**31 - 1))
    )
    return body.Add(body.MatMul(near, values), body.MatMul(far, body.Unsqueeze("extra_value", [1])))


def _spread(body: Body, tiling: Tiling, scale: float) -> str:
    """All in fp32, since unscaled logits are large."""
    query, key, value = (body.Cast(name, to=FLOAT) for name in ("query", "key", "value"))
    outgoing = tiling.windowed(_logits(body, tiling.tiles(key), tiling.halos(query), scale))
    peak = body.ReduceMax(outgoing, [3])
    log_totals = body.Add(peak, body.Log(body.ReduceSum(body.Exp(body.Sub(outgoing, peak)), [3])))
    log_totals = body.Transpose(tiling.halos(tiling.grid(log_totals)), perm=[0, 1, 3, 2])
    incoming = tiling.windowed(_logits(body, tiling.tiles(query), tiling.halos(key), scale))
    return body.MatMul(body.Exp(body.Sub(incoming, log_totals)), tiling.halos(value))
