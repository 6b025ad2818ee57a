"""Darknet's update rule, and its ways of holding layers still."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from darknet_py.nn import Darknet
from darknet_py.nn.definitions import BATCH_NORM_MOMENTUM
from darknet_py.train.recipe import Schedule, Updating


class Optimiser:
    """`layers` has an entry for each of the model's."""

    def __init__(self, model: Darknet, schedule: Schedule, layers: Sequence[Updating]) -> None:
        self._model, self._schedule, self._layers = model, schedule, layers
        self._norms: list[Any] = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
        groups: dict[tuple[int, bool], list[Tensor]] = {}
        for name, parameter in model.module_list.named_parameters():
            is_kernel = parameter.dim() > 1 and not name.endswith("bias")
            groups.setdefault((int(name.partition(".")[0]), is_kernel), []).append(parameter)
        # SGD decays only kernels. Darknet's Adam decays everything.
        settings = [
            {
                "params": members,
                "layer": index,
                "kernel": kernel,
                "weight_decay": schedule.decay if kernel or schedule.adam else 0.0,
            }
            for (index, kernel), members in groups.items()
        ]
        self._torch = (
            torch.optim.Adam(settings, betas=(schedule.b1, schedule.b2), eps=schedule.eps / schedule.batch)
            if schedule.adam
            else torch.optim.SGD(settings, momentum=schedule.momentum)
        )
        cut = [module for module, layer in zip(model.module_list, layers, strict=True) if layer.onlyforward]
        self._hooks = [module.register_forward_hook(_cut_gradient) for module in cut]

    def close(self) -> None:
        """Leave a plain model."""
        for hook in self._hooks:
            hook.remove()

    def begin(self, iteration: int) -> None:
        """Put the model in training mode, with the layers that must not learn in this iteration held still."""
        self._torch.zero_grad()
        self._model.train()
        stopped = self._last(lambda layer: layer.stopbackward == 1)
        held = self._last(
            lambda layer: layer.stopbackward == 1 or layer.stopbackward > iteration or layer.train_only_bn
        )
        for module in self._model.module_list[: max(0, stopped)]:
            module.eval()
        for norm in self._norms:
            # A fresh layer starts from its first batch's statistics. From 0 and 1 it would take hundreds of
            # batches to get near them, and the weights of a short run would be useless.
            if iteration == 1 and not norm.running_mean.any():
                norm.momentum = 1.0
        for group in self._torch.param_groups:
            layer = self._layers[group["layer"]]
            waiting = iteration <= layer.dont_update or iteration < layer.burnin_update * self._schedule.burn_in
            group["lr"] = self._schedule.rate(iteration) * layer.learning_rate
            for parameter in group["params"]:
                parameter.requires_grad_(group["layer"] > held and not waiting)

    def step(self) -> None:
        self._torch.step()
        for norm in self._norms:
            norm.momentum = BATCH_NORM_MOMENTUM
        for group in self._torch.param_groups:
            if group["kernel"] and (limit := self._layers[group["layer"]].clip):
                for parameter in group["params"]:
                    parameter.data.clamp_(-limit, limit)

    def state_dict(self) -> dict[str, Any]:
        return self._torch.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._torch.load_state_dict(state)

    def _last(self, test: Callable[[Updating], bool]) -> int:
        return max((index for index, layer in enumerate(self._layers) if test(layer)), default=-1)


def _cut_gradient(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
    return output.detach()
