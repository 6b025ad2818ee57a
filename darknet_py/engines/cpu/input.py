"""The kernels that fill the network's input, and the record that tells them where the picture is."""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from darknet_py.engines.cpu.code import Bytes, Code, Floats, Int, Words
from darknet_py.engines.cpu.compiler import Kernel
from darknet_py.engines.cpu.vectors import Vector, interleaved

Word = TypeVar("Word", int, Int)


class InputJob(NamedTuple, Generic[Word]):
    """It changes with each picture, so it lies in the arena, as 64-bit words. The address of what is absent is 0."""

    # Where the first cell goes in the arena, and how many cells there are.
    origin: Word
    width: Word
    height: Word
    # Either the address of (channels, height, width) floats...
    planes: Word
    # ...or that of bytes to resize, with their strides and the addresses of their `Taps`.
    pixels: Word
    row_stride: Word
    column_stride: Word
    channel_stride: Word
    lefts: Word
    rights: Word
    across: Word
    tops: Word
    bottoms: Word
    down: Word


JOB_WORDS = len(InputJob._fields)
NO_INPUT = InputJob[int](*[0] * JOB_WORDS)


def _job_at(code: Code, offset: Int) -> InputJob[Int]:
    words = Words(code, (code.arena + offset).value)
    return InputJob(*(words[index] for index in range(JOB_WORDS)))


@dataclass(frozen=True)
class Resize(Kernel):
    """`resize.resize` for some rows of the input. In NumPy it takes longer than a small network does."""

    channels: int

    def emit(self, code: Code, job_offset: Int, first_row: Int, rows: Int, pitch: Int) -> None:
        job = _job_at(code, job_offset)
        lefts, rights, tops, bottoms = map(Words.at, (job.lefts, job.rights, job.tops, job.bottoms))
        across, down = Floats.at(job.across), Floats.at(job.down)

        def blend(near: Vector, far: Vector, share: Vector) -> Vector:
            return near + (far - near) * share

        for row in code.range(rows):
            y = first_row + row
            with code.when(job.pixels > 0), code.when(y < job.height):
                lines = [Bytes.at(job.pixels) + line[y] * job.row_stride for line in (tops, bottoms)]
                for is_packed in code.either(job.channel_stride.equals(1)):
                    stride = None if is_packed else job.channel_stride
                    for x in code.range(job.width):
                        share = across.broadcast(x, self.channels)
                        sides = lefts[x] * job.column_stride, rights[x] * job.column_stride
                        corners = [[(line + side).as_floats(self.channels, stride) for side in sides] for line in lines]
                        upper, lower = (blend(left, right, share) for left, right in corners)
                        value = blend(upper, lower, down.broadcast(y, self.channels)) * (1 / 255)
                        code.arena[job.origin + y * pitch + x * self.channels] = value


@dataclass(frozen=True)
class Interleave(Kernel):
    """Some rows of an input that is already floats, from its planes. A row has at least one vector of pixels."""

    channels: int

    def emit(self, code: Code, job_offset: Int, first_row: Int, rows: Int, pitch: Int) -> None:
        job = _job_at(code, job_offset)
        planes, pixels = Floats.at(job.planes), code.lanes
        with code.when(job.planes > 0):
            for row in code.range(rows):
                y = first_row + row
                for first in code.range(job.width, pixels):
                    x = first.minimum(job.width - pixels)
                    parts = [planes[(channel * job.height + y) * job.width + x] for channel in range(self.channels)]
                    code.arena[job.origin + y * pitch + x * self.channels] = interleaved(parts)
