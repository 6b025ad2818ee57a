"""Random networks agree on every engine, and damaged files end in a model or a `DarknetError`."""

import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import darknet_py as dn
from darknet_py.engines import Settings, start_engine
from darknet_py.model import open_model
from darknet_py.sections.activations import ACTIVATIONS
from tests import corpus
from tests.support import EVERY_ENGINE, ignore_warnings, write_cfg, write_model

pytestmark = ignore_warnings

# A ratio of values near zero turns rounding into differences of any size.
smooth = st.sampled_from(sorted(set(ACTIVATIONS) - {"normalize_channels"}))
one_of = st.sampled_from
convolutions = st.builds(
    "[conv] filters={} size={} stride={} pad={} groups={} batch_normalize={} activation={}".format,
    *(one_of([1, 3, 8, 16, 20, 32, 48, 80]), one_of([1, 1, 2, 3, 3, 3, 5]), one_of([1, 1, 2]), one_of([0, 1, 1])),
    *(one_of([1, 1, 1, 2, 8, 16]), st.integers(0, 1), smooth),
)
back = st.integers(-4, -1)
sections = st.one_of(
    convolutions,
    convolutions.map(lambda text: f"{text} [shortcut] from=-2"),
    st.builds(
        "[{}] size={} stride={}".format, one_of(["maxpool", "local_avgpool"]), st.integers(1, 5), st.integers(1, 3)
    ),
    st.builds("[route] layers={},{} groups={}".format, back, back, one_of([1, 1, 2])),
    st.builds("[shortcut] from={} activation={}".format, back, smooth),
    st.builds(
        "[conv] filters={0} groups={0} size={1} stride={2} pad=1".format,
        one_of([3, 8, 20]),
        one_of([3, 5]),
        one_of([1, 2]),
    ),
    one_of(
        ["[upsample]", "[reorg] stride=2", "[reorg3d] stride=2", "[batchnorm]", "[avgpool] [scale_channels] from=-2"]
    ),
)


@settings(max_examples=150)
@given(st.lists(sections, min_size=3, max_size=12), st.integers(6, 40), st.integers(6, 40), st.integers(1, 2))
def test_engines_agree_on_random_networks(drawn, width, height, batch):
    net, layers = f"width={width} height={height} channels=3", "[conv] filters=16 size=3 pad=1 activation=leaky"
    for section in drawn:
        with suppress(dn.DarknetError):  # Keep the sections that fit.
            open_model(write_cfg(f"{layers} {section}", net))
            layers += f" {section}"
    model = dn.load(*write_model(layers, net))
    x = np.random.default_rng(0).random((batch, 3, height, width), np.float32)
    expected = model(torch.from_numpy(x)).detach().numpy()
    for name in EVERY_ENGINE:
        (found,), _ = start_engine(model.snapshot(), (width, height), Settings(name)).forward(x)
        np.testing.assert_allclose(found, expected, atol=2e-4 * max(1, np.abs(expected).max()), err_msg=name)


SEEDS = [case.cfg.read_text().split("\n") for case in corpus.cases("layers")]
values = st.one_of(
    st.integers(-3, 9).map(str), one_of(["", "1,", "-1,-1", "1e9", "2147483647", "-2147483647", ".5", "x", "\0", "é"])
)
other_lines = one_of(sorted({line for lines in SEEDS for line in lines}))


@settings(max_examples=1500)
@given(one_of(SEEDS), st.data())
def test_a_mutated_cfg_is_a_model_or_an_error(lines, data):
    lines = list(lines)
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(lines) - 1))
        changed = values.map(f"{lines[at].partition('=')[0]}={{}}".format)
        lines[at : at + data.draw(st.integers(0, 1))] = [data.draw(changed | other_lines | st.just(""))]
    Path("model.cfg").write_text("\n".join(lines), encoding="utf-8")
    try:
        network = open_model("model.cfg").network
    except dn.DarknetError as error:
        message = str(error)
    else:
        message = "model.cfg"
        if max(np.prod(value.shape) for layer in network.layers for value in (network.input, *layer.values)) < 1e6:
            outputs = dn.load("model.cfg").layer_outputs(torch.rand(network.input.shape))
            assert [output.shape for output in outputs] == [layer.output.shape for layer in network.layers]
    assert message.startswith("model.cfg")


int32 = st.integers(-(2**31), 2**31 - 1) | st.integers(0, 5) | st.just(1001)


@given(st.tuples(*[int32] * 5), st.integers(-24, 8), st.booleans())
def test_a_mutated_header_is_a_model_or_an_error(header, extra, partial):
    cfg, weights = write_model()
    content = struct.pack("<5i", *header) + weights.read_bytes()[20:] + bytes(8)
    weights.write_bytes(content[: len(content) - 8 + extra])
    if extra not in (-4, 0):
        with pytest.raises(dn.DarknetError, match=r"model\.weights"):
            dn.load(cfg, weights, partial=partial)
        return
    with suppress(dn.DarknetError):
        dn.load(cfg, weights, partial=partial).save_weights("saved.weights")
        assert Path("saved.weights").read_bytes() == weights.read_bytes()
