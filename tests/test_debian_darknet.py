"""Files that we write, read by the C library of Debian's darknet package."""

import ctypes
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import darknet_py as dn
from tests.support import write_cfg

LIBRARY = Path("/usr/lib/darknet/libdarknet.so")
needs_darknet = pytest.mark.skipif(
    sys.platform != "linux" or not LIBRARY.exists(), reason="needs Linux and Debian's darknet package"
)


def darknet_output(cfg, weights, x, count):
    library, floats = ctypes.CDLL(str(LIBRARY)), ctypes.POINTER(ctypes.c_float)
    library.load_network.restype = ctypes.c_void_p
    library.network_predict.restype, library.network_predict.argtypes = floats, [ctypes.c_void_p, floats]
    network = library.load_network(bytes(cfg), bytes(weights), 0)
    return np.ctypeslib.as_array(library.network_predict(network, x.ctypes.data_as(floats)), (count,)).copy()


@needs_darknet
def test_darknet_reads_a_fresh_model_and_agrees():
    cfg = write_cfg(
        """[convolutional] batch_normalize=1 filters=8 size=3 pad=1 activation=leaky
        [maxpool] size=2 stride=2
        [convolutional] batch_normalize=1 filters=8 size=3 pad=1 activation=leaky
        [shortcut] from=-2
        [upsample]
        [route] layers=-1,0
        [connected] output=10 batch_normalize=1 activation=linear"""
    )
    model, x = dn.load(cfg), torch.rand(1, 3, 32, 32)
    model.save_weights("fresh.weights")
    expected = darknet_output(cfg, Path("fresh.weights"), x.numpy(), 10)
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(model(x).detach().ravel(), expected, rtol=1e-3, atol=1e-5)
