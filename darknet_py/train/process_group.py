"""The processes that `torchrun` starts, or just this one."""

import os
from collections.abc import Sequence
from datetime import timedelta

import torch
import torch.distributed as distributed
from torch import Tensor

from darknet_py.engines.pytorch import torch_device

# The others wait while the main process checks the data set or measures mAP.
_TIMEOUT = timedelta(hours=3)


class ProcessGroup:
    def __init__(self, device: str) -> None:
        self.size, self.rank = int(os.environ.get("WORLD_SIZE", "1")), int(os.environ.get("RANK", "0"))
        self.local_size = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        if self.size > 1 and device != "cpu" and torch.cuda.is_available():
            torch.cuda.set_device(own := int(os.environ.get("LOCAL_RANK", "0")))
            device = f"cuda:{own}" if device.startswith("cuda") else device
        self.device = torch_device(device)
        self._owns_group = self.size > 1 and not distributed.is_initialized()
        if self._owns_group:
            has_nccl = self.device.type == "cuda" and distributed.is_nccl_available()  # Windows lacks it.
            distributed.init_process_group("nccl" if has_nccl else "gloo", timeout=_TIMEOUT)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def broadcast(self, number: int) -> int:
        """The number that the main process passes."""
        tensor = torch.tensor([number if self.is_main else 0], device=self.device)
        self.all_reduce([tensor])
        return int(tensor)

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Replace each with its sum over the group, in one message."""
        if self.size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            distributed.all_reduce(flat)
            for tensor, total in zip(tensors, torch.split(flat, [tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(total.view(tensor.shape))

    def close(self) -> None:
        if self._owns_group:
            distributed.destroy_process_group()
