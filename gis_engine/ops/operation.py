"""Turns a definition and its back ends into `torch.ops.gis_engine.<name>`."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gis_engine.ops import backends
from gis_engine.torch_private import argument_defaults

# torch.library.custom_op would import torch._dynamo on the first call, which takes seconds.
_LIBRARY = torch.library.Library("gis_engine", "DEF")


@dataclass(frozen=True, eq=False)
class Operation:
    """All callables but `sample` take the operation's arguments, all of them and by position."""

    name: str
    parameters: str
    package: str  # holds one module for each back end, with a function `run`
    check: Callable[..., None]
    definition: Callable[..., Tensor]
    empty_result: Callable[..., Tensor]
    variant: Callable[..., tuple[Any, ...]]  # all that selects a kernel's code, besides device and dtype
    sample: Callable[..., tuple[Any, ...]]  # a Sampler and a variant give the arguments of a small call

    def register(self) -> None:
        qualified = f"gis_engine::{self.name}"
        _LIBRARY.define(f"{self.name}({self.parameters}, str? backend=None) -> Tensor")
        _LIBRARY.impl(self.name, self._run, "CompositeExplicitAutograd")
        torch.library.register_fake(qualified, self._fake, lib=_LIBRARY)
        torch.library.register_autograd(qualified, self._backward, setup_context=_save, lib=_LIBRARY)

    @cached_property
    def _defaults(self) -> list[Any]:
        return argument_defaults(getattr(torch.ops.gis_engine, self.name).default)

    def complete(self, given: tuple[Any, ...]) -> list[Any]:
        """The dispatcher leaves out trailing arguments that equal their defaults."""
        return [*given, *self._defaults[len(given) :]]

    def _run(self, *given: Any) -> Tensor:
        *arguments, backend = self.complete(given)
        self.check(*arguments)
        result = self.empty_result(*arguments)
        if result.numel():
            # Kernels start on the current GPU, which need not be the tensors'.
            current = torch.cuda.device(result.device) if result.is_cuda else nullcontext()
            with current, torch.autocast(result.device.type, enabled=False):
                backends.choose(self, arguments, backend)(result, *arguments)
        return result

    def _fake(self, *given: Any) -> Tensor:
        *arguments, _ = self.complete(given)
        self.check(*arguments)
        return self.empty_result(*arguments)

    def _backward(self, context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        tensors = iter(context.saved_tensors)
        arguments = [next(tensors) if argument is Tensor else argument for argument in context.arguments]
        wanted = [index for index, needed in enumerate(context.needs_input_grad) if needed]
        with torch.enable_grad(), torch.autocast(gradient.device.type, enabled=False):
            # Aliases keep the gradients apart when one tensor is passed as two arguments.
            for index in wanted:
                arguments[index] = arguments[index].view_as(arguments[index])
            result = self.definition(*arguments)
        found = torch.autograd.grad(
            result,
            [arguments[index] for index in wanted],
            gradient,
            create_graph=torch.is_grad_enabled(),
            materialize_grads=True,
        )
        gradients = dict(zip(wanted, found, strict=True))
        return tuple(gradients.get(index) for index in range(len(context.needs_input_grad)))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*(argument for argument in inputs if isinstance(argument, Tensor)))
    ctx.arguments = [Tensor if isinstance(argument, Tensor) else argument for argument in inputs[:-1]]
