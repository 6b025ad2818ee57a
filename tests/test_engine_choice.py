"""Which engine and device a job gets."""

import pytest
import torch

import darknet_py as dn
from darknet_py.engines import engine_for_job
from darknet_py.engines.pytorch import torch_device
from tests.support import write_model

pytestmark = pytest.mark.real_choice


def test_a_few_pictures_get_the_engine_that_starts_soonest():
    assert [engine_for_job(count) for count in (1, 1000, None)] == ["quick", "auto", "auto"]
    assert engine_for_job(1, "torch") == "torch"
    assert engine_for_job(1, device="cuda") == "auto"


def test_a_card_that_torch_sees_but_cannot_use_is_passed_over(monkeypatch):
    def fail(*arguments, **options):
        raise RuntimeError("CUDA error: no kernel image is available\nSearch for it in the manual")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", fail)
    assert torch_device("auto").type == "cpu"
    with pytest.raises(dn.DarknetError, match=r"cuda does not work: CUDA error: no kernel image is available$"):
        torch_device("cuda")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:63"}, "cuda:63 is not there"),
        ({"device": "gpu"}, "auto, cpu, cuda"),
        ({"device": "cuda", "engine": "tuned"}, "only on the CPU"),
        ({"device": "cpu", "precision": "fp16"}, "for a GPU"),
    ],
)
def test_what_is_not_there_is_explained(options, message):
    with pytest.raises(dn.DarknetError, match=message):
        dn.Detector(*write_model(), **options)
