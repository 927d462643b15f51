"""Stages in eager torch: fused by oneDNN on a CPU, replayed as CUDA graphs on a GPU."""

import torch
from torch import nn

from gis_engine.models.base import LoadedStage
from gis_engine.models.layers import WeightedLayer
from gis_engine.ops.cpu.library import library_for
from gis_engine.runtimes.base import DeviceRuntime
from gis_engine.runtimes.cuda_graphs import GraphedStage
from gis_engine.runtimes.devices import choose_device, choose_dtype, has_bf16_instructions


class TorchRuntime(DeviceRuntime):
    """See `Runtime`."""

    def __init__(
        self, device: str | torch.device = "auto", precision: str = "auto", static_shapes: bool = False
    ) -> None:
        chosen = choose_device(device)
        super().__init__(chosen, choose_dtype(precision, chosen), static_shapes)
        self._int8 = library_for(self.dtype) if precision == "int8" else None
        if self._int8:
            self.precision = "int8"

    def load(self, stage: nn.Module, replay: bool = True) -> LoadedStage:
        """Take over a stage built in fp32 on the CPU. Without `replay`, its shapes change from call to call."""
        packs = self.device.type == "cpu" and self.dtype == torch.bfloat16 and has_bf16_instructions()
        for module in stage.modules():
            if self._int8 and isinstance(module, WeightedLayer):
                module.quantise(self._int8, self.dtype)
            for name, buffer in module.named_buffers(recurse=False):
                exact = not buffer.is_floating_point() or name in getattr(module, "full_precision", ())
                setattr(module, name, buffer.to(self.device, buffer.dtype if exact else self.dtype))
            pack = getattr(module, "pack_for_cpu", None)
            if packs and pack:
                pack()
        run = GraphedStage(stage.forward, self.device) if self.device.type == "cuda" and replay else stage.forward
        return torch.inference_mode()(torch.autocast(self.device.type, enabled=False)(run))
