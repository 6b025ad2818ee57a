"""What `fuzz.py` starts from, and what it has found."""

import pytest

import darknet_py as dn
from tests import readers
from tests.support import ignore_warnings

pytestmark = ignore_warnings

LAYER = b"\nwidth=8\nheight=8\nchannels=3\n[convolutional]\n"
FINDS = [
    (readers.cfg, b"[net]\npolicy=steps\nsteps=9,20\nscales=.1,-.5" + LAYER, ":4: .*scales cannot be negative"),
    (readers.cfg, b"[net]\nmax_batches=50\npolicy=exp\ngamma=2147483647" + LAYER, ":3: .*rate infinite"),
]


@pytest.fixture(autouse=True)
def neighbours():
    readers.write_neighbours()


@pytest.mark.parametrize("reader", readers.seeds(), ids=lambda reader: reader.__name__)
def test_the_fuzzer_starts_from_inputs_that_are_read_to_the_end(reader):
    seeds, refused = readers.seeds()[reader], []
    for content in seeds:
        try:
            reader(content)
        except dn.DarknetError as error:
            refused.append(str(error))
    assert refused == []


@pytest.mark.parametrize(("reader", "content", "message"), FINDS)
def test_a_find_is_refused_with_its_cause(reader, content, message):
    with pytest.raises(dn.DarknetError, match=message):
        reader(content)
