"""What the operations' ONNX forms are written with. A form is a function of standard nodes, for one grid."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from gis_engine.ops.gpu import TILE
from gis_engine.ops.windows import Windows

OPSET = 18
# ONNX Runtime's TensorRT provider looks for plugins in this domain.
PLUGIN_DOMAIN = "trt.plugins"
FLOAT = onnx.TensorProto.FLOAT


class Body:
    """Collects nodes: `body.Add(a, b)` appends one and gives its result's name. Other operands become constants."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []

    def __getattr__(self, operator: str) -> Callable[..., str]:
        def append(*operands: Any, **attributes: Any) -> str:
            inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
            result = f"{operator.lower()}_{len(self._nodes)}"
            self._nodes.append(helper.make_node(operator, inputs, [result], **attributes))
            return result

        return append

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        return self.Constant(value=numpy_helper.from_array(array.astype("f4") if array.dtype.kind == "f" else array))

    def dot_products(self, left: str, right: str) -> str:
        """`[B, T, n, C]` and `[B, T, m, C]` -> `[B, T, n, m]`."""
        return self.MatMul(left, self.Transpose(right, perm=[0, 1, 3, 2]))

    def function(self, name: str, inputs: Sequence[str], attributes: Mapping[str, Any]) -> onnx.FunctionProto:
        """The function that gives the last node's result. It accepts the attributes, whose values are built in."""
        opsets = [helper.make_opsetid("", OPSET)]
        results = list(self._nodes[-1].output)
        return helper.make_function(PLUGIN_DOMAIN, name, inputs, results, self._nodes, opsets, list(attributes))


class Tiling:
    """A grid as T tiles of n tokens, each with the halo of m tokens that its windows cover."""

    def __init__(self, body: Body, height: int, width: int, window: int) -> None:
        self._body, self._height, self._width = body, height, width
        self._windows = windows = Windows(height, width, window, torch.device("cpu"), TILE)
        self.halo_tokens = windows.halos.shape[1]
        self._tiles, self._halos = (body.constant(table.int().numpy()) for table in (windows.tiles, windows.halos))
        places = np.empty(height * width, np.int32)
        places[windows.tiles.flatten().numpy()] = np.arange(windows.tiles.numel())
        self._places = body.constant(places.reshape(height, width))

    def tiles(self, grid: str) -> str:
        """`[B, H, W, C]` -> `[B, T, n, C]`."""
        return self._body.Gather(self._rows(grid), self._tiles, axis=1)

    def halos(self, grid: str) -> str:
        """`[B, H, W, C]` -> `[B, T, m, C]`."""
        return self._body.Gather(self._rows(grid), self._halos, axis=1)

    def grid(self, tiles: str) -> str:
        """The inverse of `tiles`."""
        rows = self._body.Reshape(tiles, [0, self._windows.tiles.numel(), -1])
        return self._body.Gather(rows, self._places, axis=1)

    def windowed(self, logits: str) -> str:
        """fp32 `[B, T, n, m]`, with -inf outside each window and outside the grid."""
        # Two small tables, where their sum would be as large as the logits.
        near = self._body.Add(logits, self._windows.reach(torch.float32, -math.inf).numpy())
        return self._body.Add(near, self._windows.halos_inside.float().log()[:, None].numpy())

    def _rows(self, grid: str) -> str:
        return self._body.Reshape(grid, [0, self._height * self._width, -1])
