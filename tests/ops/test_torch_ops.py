"""The definitions, and the operations as citizens of torch: gradients, opcheck, compile, export, autocast."""

import shutil

import pytest
import torch
import torch._inductor.config
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from gis_engine.ops import global_transfer, local_distance, neighborhood_attention
from gis_engine.ops.attention import ATTENTION
from gis_engine.ops.distance import DISTANCE
from gis_engine.ops.transfer import TRANSFER
from tests.ops import oracles
from tests.ops.inputs import Inputs


def calls(name, dtype, grid=(2, 5, 7), window=5):
    """The operation, its oracle and its arguments, with gradients on."""
    inputs = Inputs(dtype)

    def normal(*shape):
        return inputs.normal(*shape, deviation=0.5).requires_grad_()

    grids, active = [normal(*grid, size) for size in (6, 6, 3)], inputs.flags(*grid, share=0.7)
    extras = [
        normal(grid[0], 4, 6),
        normal(grid[0], 4, 3),
        inputs.bias(grid[0], 4, unused=0.3).requires_grad_(),
    ]
    mask = inputs.flags(grid[0], 2, *grid[1:], share=0.1)
    return {
        "query": (ATTENTION, oracles.attention, (*grids, window, None, "query", *extras, active)),
        "key": (ATTENTION, oracles.attention, (*grids, window, 1.0, "key")),
        "one tensor thrice": (ATTENTION, oracles.attention, (*[grids[0]] * 3, window)),
        "distance": (DISTANCE, oracles.distance, (*grids[:2], mask, window)),
        "transfer": (TRANSFER, oracles.transfer, tuple(grids)),
    }[name]


def torch_op(operation):
    return getattr(torch.ops.gis_engine, operation.name).default


@pytest.mark.parametrize("name", ["query", "key", "one tensor thrice", "distance", "transfer"])
@pytest.mark.parametrize(("grid", "window"), [((2, 5, 7), 5), ((1, 1, 1), 13), ((1, 23, 24), 13)], ids=str)
def test_definitions_and_gradients_match_the_oracles(name, grid, window):
    operation, oracle, arguments = calls(name, torch.float64, grid, window)
    expected, result = oracle(*arguments), torch_op(operation)(*arguments)
    torch.testing.assert_close(operation.definition(*arguments), expected)
    torch.testing.assert_close(result, expected)
    leaves = [argument for argument in arguments if getattr(argument, "requires_grad", False)]
    weights = Inputs(torch.float64, seed=1).normal(*expected.shape)
    torch.testing.assert_close(*(torch.autograd.grad(out, leaves, weights) for out in (result, expected)))


@pytest.mark.parametrize("name", ["query", "distance", "transfer"])
def test_gradients_keep_no_unfolded_tensor_and_no_map(name):
    operation, _, arguments = calls(name, torch.float32, (1, 40, 40), 13)
    arguments = [
        argument.repeat(*[1] * (argument.dim() - 1), 16) if getattr(argument, "shape", [0])[-1] == 6 else argument
        for argument in arguments
    ]
    kept = {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        operation.definition(*arguments)
    avoided = 1600 * 4 * (1600 if name == "transfer" else 169 * 96)
    assert 0 < sum(storage.nbytes() for storage in kept.values()) < avoided / 5


@pytest.mark.parametrize("name", ["query", "key", "distance", "transfer"])
def test_opcheck(name):
    operation, _, arguments = calls(name, torch.float32, window=3)
    assert set(torch.library.opcheck(torch_op(operation), arguments).values()) == {"SUCCESS"}


class AllThree(torch.nn.Module):
    def forward(self, grid, mask):
        attended = neighborhood_attention(grid, grid * 2, grid, 3, scale=0.3, active=mask[:, 0])
        return local_distance(attended, global_transfer(grid, attended, grid), mask, 3) + 1


def examples(*grid):
    inputs = Inputs()
    return inputs.normal(*grid, 4, deviation=0.5), inputs.flags(grid[0], 2, *grid[1:], share=0.5)


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_compile_makes_one_graph():
    # Probing the compiler for each instruction set, and precompiling headers, take far longer than this one graph.
    with torch._inductor.config.patch({"cpp.vec_isa_ok": True, "cpp_cache_precompile_headers": False}):
        found = torch.compile(AllThree(), fullgraph=True)(*examples(2, 5, 6))
    torch.testing.assert_close(found, AllThree()(*examples(2, 5, 6)))


def test_export_keeps_the_operations_whole_for_any_grid():
    free = torch.export.Dim.DYNAMIC
    shapes = ({0: free, 1: free, 2: free}, {0: free, 2: free, 3: free})
    program = torch.export.export(AllThree(), examples(2, 5, 6), dynamic_shapes=shapes)
    assert set(map(torch_op, (ATTENTION, DISTANCE, TRANSFER))) <= {node.target for node in program.graph.nodes}
    torch.testing.assert_close(program.module()(*examples(3, 9, 7)), AllThree()(*examples(3, 9, 7)))


def test_autocast_changes_nothing():
    with torch.autocast("cpu", torch.bfloat16):
        result = AllThree()(*examples(2, 5, 6))
    assert torch.equal(result, AllThree()(*examples(2, 5, 6)))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("grid", [(15, 19), (4, 6)], ids=str)
def test_flex_attention_agrees(grid):
    inputs, (height, width) = Inputs(), grid
    grids = [inputs.normal(2, *grid, 16) for _ in range(3)]
    extras, bias = [inputs.normal(2, 9, 16) for _ in range(2)], inputs.bias(2, 9, unused=0.3)
    tokens = height * width

    def seen(image, head, p, q):
        return (q >= tokens) | (((p // width - q // width).abs() <= 6) & ((p % width - q % width).abs() <= 6))

    biases = torch.cat([torch.zeros(2, tokens), bias], 1)
    keys, values = (torch.cat([grid.flatten(1, 2), extra], 1) for grid, extra in zip(grids[1:], extras, strict=True))
    expected = flex_attention(
        *(rows[:, None] for rows in (grids[0].flatten(1, 2), keys, values)),
        score_mod=lambda score, image, head, p, q: score + biases[image, q],
        block_mask=create_block_mask(seen, None, None, tokens, tokens + 9, device="cpu"),
    ).view(grids[2].shape)
    arguments = (*grids, 13, None, "query", *extras, bias)
    torch.testing.assert_close(neighborhood_attention(*arguments), expected)
    torch.testing.assert_close(oracles.attention(*arguments).float(), expected)
