"""Which engine and device a job gets, and how threads share the GPU's batches."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import darknet_py as dn
from darknet_py import darknet
from darknet_py.engines import Settings, choice, numbered_device, settings_for_job
from darknet_py.engines.device.batching import Batcher
from darknet_py.engines.pytorch import torch_device
from darknet_py.model import open_model
from tests.support import ROOT, needs_gpu, write_model

pytestmark = pytest.mark.real_choice


def chosen(name, pictures, **given):
    network = open_model(ROOT / "cfg" / f"{name}.cfg").network
    settings = settings_for_job(network, network.size, Settings(**{"threads": 8, **given}), pictures)
    return settings.engine, settings.device


def test_auto_takes_the_gpu_for_a_job_that_repays_its_start(monkeypatch):
    monkeypatch.setattr(choice, "gpu_with_room", lambda network: "cuda:0")
    assert chosen("yolov3", 1) == ("quick", "cpu")
    assert chosen("yolov3", 20) == chosen("shapes", None) == ("auto", "cpu")
    assert (
        chosen("yolov3", 5000) == chosen("yolov3", None) == chosen("yolov3", 1, precision="fp16") == ("auto", "cuda:0")
    )
    assert chosen("yolov3", 5000, engine="tuned") == ("tuned", "cpu")
    assert chosen("yolov3", 1, engine="torch") == ("torch", "cpu")


def test_without_a_driver_everything_stays_on_the_cpu(monkeypatch):
    monkeypatch.setattr(choice, "has_gpu_driver", lambda: False)
    assert chosen("yolov3", 5000) == ("auto", "cpu")
    assert [numbered_device(index) for index in (-1, 0, 1)] == ["cpu", "auto", "auto"]


def test_darknets_gpu_number_is_honoured(monkeypatch):
    monkeypatch.setattr(choice, "has_gpu_driver", lambda: True)
    monkeypatch.setattr(darknet, "_settings", Settings())
    darknet.set_gpu(63)
    with pytest.raises(dn.DarknetError, match="cuda:63 is not there"):
        darknet.load_net(*write_model())


def test_a_card_that_torch_sees_but_cannot_use_is_passed_over(monkeypatch):
    def fail(*arguments, **options):
        raise RuntimeError("CUDA error: no kernel image is available\nSearch for it in the manual")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", fail)
    assert torch_device("auto").type == "cpu"
    with pytest.raises(dn.DarknetError, match=r"cuda does not work: CUDA error: no kernel image is available$"):
        torch_device("cuda")


@needs_gpu
def test_auto_takes_a_real_gpu_only_if_it_has_room():
    assert chosen("yolov3", None) == ("auto", "cuda:0")
    assert torch_device("auto", free_bytes=1 << 50).type == "cpu"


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


def test_requests_that_wait_share_a_batch_and_survive_anothers_failure():
    batcher, batches, started = Batcher(), [], threading.Event()

    def fail_when_all_wait(requests):
        started.set()
        while len(batcher._waiting) < 6:
            threading.Event().wait(0.001)
        raise KeyboardInterrupt

    def negate(requests):
        batches.append(sorted(requests))
        return [-number for number in requests]

    with ThreadPoolExecutor(6) as pool:
        first = pool.submit(batcher, 0, [0], fail_when_all_wait)
        started.wait()
        others = [pool.submit(batcher, number % 2, [number], negate) for number in range(1, 6)]
        assert [other.result() for other in others] == [[-1], [-2], [-3], [-4], [-5]]
        assert isinstance(first.exception(), KeyboardInterrupt)
    assert sorted(batches) == [[1, 3, 5], [2, 4]]
