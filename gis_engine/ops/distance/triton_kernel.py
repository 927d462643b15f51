"""The local distance in Triton: one matmul of a tile with its halo, then a masked minimum for each object.

|t - n| ** 2 = |t| ** 2 + |n| ** 2 - 2 t . n. Products of halves are exact in fp32, where all is summed.
"""

import triton
import triton.language as tl
from torch import Tensor

from gis_engine.ops import gpu
from gis_engine.ops.triton_parts import (
    CENTERS,
    block_sizes,
    count_halo_steps,
    in_window,
    load_rows,
    locate_halo,
    locate_tile,
    multiply,
    squares,
)

MOST_OBJECTS = 4  # in one program
SCANNED_TOKENS = tl.constexpr(512)


def run(result: Tensor, target: Tensor, neighbor: Tensor, mask: Tensor, window: int) -> None:
    _, objects, height, width = mask.shape
    sizes = block_sizes(target, 0, widest=128)  # the squared lengths take registers too
    del sizes["DEPTH"], sizes["DEPTH_BLOCK"]
    object_block = min(triton.next_power_of_2(objects), MOST_OBJECTS)
    _least_distance[gpu.count_tiles(target), gpu.count_blocks(objects, object_block)](
        *gpu.as_rows(target),
        *gpu.as_rows(neighbor),
        gpu.as_bytes(mask),
        result,
        objects,
        height,
        width,
        RADIUS=gpu.radius_of(target, window),
        OBJECT_BLOCK=object_block,
        **sizes,
    )


@triton.jit(do_not_specialize=["objects", "height", "width"])
def _least_distance(
    target: tl.tensor,
    target_image: int,
    target_row: int,
    neighbor: tl.tensor,
    neighbor_image: int,
    neighbor_row: int,
    mask: tl.tensor,
    result: tl.tensor,
    objects: int,
    height: int,
    width: int,
    RADIUS: tl.constexpr,
    OBJECT_BLOCK: tl.constexpr,
    CHANNELS: tl.constexpr,
    CHANNEL_BLOCK: tl.constexpr,
    OTHERS: tl.constexpr,
) -> None:
    image, top, left, y, x, present = locate_tile(height, width)
    token, tokens = y * width + x, height * width
    first, slot = tl.program_id(1) * OBJECT_BLOCK, tl.arange(0, OBJECT_BLOCK)
    plane = (image * objects + first) * tokens
    real = first + slot < objects

    occupied = 0
    for scan in range(count_halo_steps(top, height, RADIUS, SCANNED_TOKENS)):
        scan_y, scan_x, inside = locate_halo(scan, top, left, height, width, RADIUS, SCANNED_TOKENS)
        places = plane + slot[:, None] * tokens + (scan_y * width + scan_x)[None, :]
        occupied |= tl.max(tl.load(mask + places, real[:, None] & inside[None, :], other=0).to(tl.int32))

    least = tl.full((CENTERS, OBJECT_BLOCK), float("inf"), tl.float32)
    if occupied != 0:
        target_rows = target + image * target_image + token * target_row
        targets = load_rows(target_rows, present, 0, CHANNELS, CHANNEL_BLOCK)
        for step in range(count_halo_steps(top, height, RADIUS, OTHERS)):
            other_y, other_x, exists = locate_halo(step, top, left, height, width, RADIUS, OTHERS)
            source = other_y * width + other_x
            rows = neighbor + image * neighbor_image + source * neighbor_row
            products, lengths = multiply(targets, target_rows, present, rows, exists, CHANNELS)
            near = in_window(y, x, other_y, other_x, RADIUS)
            costs = tl.where(near, lengths[None, :] - 2 * products, float("inf"))
            for k in tl.static_range(OBJECT_BLOCK):
                member = tl.load(mask + plane + k * tokens + source, exists & (first + k < objects), other=0)
                found = tl.min(tl.where(member[None, :] != 0, costs, float("inf")), 1)
                least = tl.where(slot[None, :] == k, tl.minimum(least, found[:, None]), least)
        for channel in range(0, CHANNELS, CHANNEL_BLOCK):
            least += squares(load_rows(target_rows, present, channel, CHANNELS, CHANNEL_BLOCK))[:, None]

    decay = tl.exp(-tl.maximum(least, 0.0))
    out = result + plane + slot[None, :] * tokens + token[:, None]
    tl.store(out, (1 - decay) / (1 + decay), present[:, None] & real[None, :])
