"""The work before and after the network. Only the resize has shapes that a CUDA graph cannot hold."""

from functools import lru_cache

import torch
from torch import Tensor

from darknet_py.nn.boxes import centre_distance, overlap
from darknet_py.pictures.boxes import LARGEST_BOX
from darknet_py.pictures.resize import Fit

# Buffers and loops need fixed sizes. A picture that needs more says so, and is finished on the host.
CANDIDATES, NMS_ROUNDS = 512, 8


def resize(pixels: Tensor, fit: Fit, out: Tensor) -> None:
    """`resize.resize` for tensors."""
    columns, rows = fit.taps()
    left, right, across, top, bottom, down = _taps_on(out.device, fit)
    upper, lower = (
        torch.lerp(pixels[line[:, None], left].float(), pixels[line[:, None], right].float(), across[:, None])
        for line in (top, bottom)
    )
    out.fill_(fit.border)
    out[:, rows.span, columns.span] = torch.lerp(upper, lower, down[:, None, None]).permute(2, 0, 1) / 255


@lru_cache(maxsize=64)
def _taps_on(device: torch.device, fit: Fit) -> list[Tensor]:
    """A video's frames all have the same, so they are uploaded once."""
    return [torch.from_numpy(array).to(device) for taps in fit.taps() for array in taps[1:]]


def select(rows: Tensor, settings: Tensor, gated: bool, distance_power: float | None) -> Tensor:
    """Threshold and NMS for (N, boxes, 5 + classes) rows.

    `settings` is (N, 10): the threshold, the NMS threshold, and the offsets and divisors of `Fit.to_fractions`. The
    result is (N, candidates, 7), best first: the box as fractions, its score or 0 if it is out, its class, and whether
    the picture's result is complete. With `gated`, objectness must pass the threshold too.
    """
    threshold, nms, offsets, divisors = torch.split(settings[:, None], [1, 1, 4, 4], dim=2)
    scores = rows[..., 4:5] * rows[..., 5:]
    passing = (scores > threshold) & (rows[..., 4:5] > threshold) if gated else scores > threshold
    best, places = torch.where(passing, scores, 0).flatten(1).topk(min(CANDIDATES, scores[0].numel()))
    places, by_place = places.sort(dim=1)  # Ties then fall as they do on the host.
    best, by_score = best.gather(1, by_place).sort(dim=1, descending=True, stable=True)
    places = places.gather(1, by_score)
    slot, class_id = places // scores.shape[2], places % scores.shape[2]
    boxes = (rows[..., :4].gather(1, slot[..., None].expand(-1, -1, 4)).clamp_max(LARGEST_BOX) - offsets) / divisors

    a, b = boxes[:, :, None], boxes[:, None]
    overlaps = overlap(a, b) if distance_power is None else overlap(a, b) - centre_distance(a, b) ** distance_power
    beats = ((overlaps > nms) & (class_id[:, :, None] == class_id[:, None])).triu(1)
    # A box stays if none that stays beats it. Repeating that settles the greedy result from the top down.
    kept = before = best > 0
    for _ in range(NMS_ROUNDS):
        before, kept = kept, (best > 0) & ~(beats & kept[:, :, None]).any(dim=1)
    complete = (kept == before).all(dim=1) & (passing.sum(dim=(1, 2)) <= best.shape[1])
    columns = best * kept, class_id.float(), complete[:, None].expand_as(best).float()
    return torch.cat([boxes, torch.stack(columns, dim=2)], dim=2)
