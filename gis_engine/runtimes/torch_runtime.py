"""Stages in eager torch: fused by oneDNN on a CPU, and on a GPU fused by Triton and replayed as CUDA graphs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from gis_engine.models.base import LoadedStage
from gis_engine.models.layers import WeightedLayer
from gis_engine.ops.backends import triton_refusal
from gis_engine.ops.cpu.library import library_for
from gis_engine.ops.fusion import TOLERANCES, Fuser, fusing
from gis_engine.ops.gpu import card_of
from gis_engine.runtimes.base import DeviceRuntime
from gis_engine.runtimes.devices import choose_device, choose_dtype, has_bf16_instructions

# They belong to the whole process, so two threads must not save and restore them at once.
_TF32_SETTINGS = threading.Lock()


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
        self.fuser: Fuser | None = None
        if self.on_gpu:
            if not triton_refusal(chosen, self.dtype) and self.dtype in TOLERANCES:
                self.fuser = Fuser(self.dtype)
            # One frame fills a small GPU, whose memory is also the scarcer.
            self.encode_batch = min(max(card_of(chosen).multiprocessors // 16, 1), 8)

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
        run = fusing(self.fuser)(stage.forward) if self.fuser and replay else stage.forward
        run = _without_tf32()(run) if self.on_gpu and self.dtype == torch.float32 else run
        run = self._replayed(run) if replay else run
        return torch.inference_mode()(torch.autocast(self.device.type, enabled=False)(run))


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Torch lets convolutions round their factors as coarsely as fp16, and a host may ask that of matmuls too."""
    settings = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    with _TF32_SETTINGS:
        before = [each.fp32_precision for each in settings]
        try:
            for each in settings:
                each.fp32_precision = "ieee"
            yield
        finally:
            for each, precision in zip(settings, before, strict=True):
                each.fp32_precision = precision
