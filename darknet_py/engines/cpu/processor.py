"""All that the tuned engine knows about a processor: its vectors, its features, and what its work costs."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

from llvmlite import binding as llvm


@dataclass(frozen=True)
class Costs:
    """Rough figures for one core, measured on Zen 5. They only have to rank the methods of a convolution."""

    multiply_adds_per_cycle: float = 2
    multiply_add_latency: float = 4
    # In cycles, for one vector.
    broadcast: float = 0.15
    load: float = 0.3
    input_transform: float = 5
    output_transform: float = 3
    rounding: float = 2.5
    scaling: float = 1.5
    # In cycles, to find the step of one pixel in int16.
    measuring: float = 12
    memory_bytes_per_cycle: float = 11
    # Of computing and waiting for memory, this share of the shorter is not hidden behind the longer.
    unhidden_share: float = 0.5
    cache_bytes: int = 1 << 20
    # The least work that is worth a task of its own.
    task_cycles: int = 15_000
    task_vectors: int = 16_000


@dataclass(frozen=True)
class Processor:
    """`lanes` floats fit one of its vector `registers`. `name` and `features` are LLVM's, such as "+avx,-avx512f"."""

    triple: str
    name: str
    features: str
    lanes: int
    registers: int
    costs: Costs = field(default=Costs(), repr=False, compare=False)  # Machine code does not depend on them.

    @property
    def x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def has_vnni(self) -> bool:
        return self.has("avx512vnni") or (self.has("avxvnni") and self.lanes < 16)

    @property
    def int16_speed(self) -> float:
        """Multiply-adds in int16 for each one in float32. It is 0 where the kernels have no instruction for them."""
        if not self.x86 or (self.lanes > 4 and not self.has("avx512bw" if self.lanes == 16 else "avx2")):
            return 0
        if self.has_vnni:
            return 2
        # `vpmaddwd` needs an addition after it. These two have a spare unit for that; others only save memory traffic.
        return 1.5 if self.name in ("skylake", "znver3") else 1

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    def for_channels(self, channels: int) -> "Processor":
        """With shorter vectors for a map of few channels, whose padding would otherwise fill the cache."""
        return replace(self, lanes=min(self.lanes, 4 if channels <= 4 else 8)) if channels <= 8 else self


@cache
def host() -> Processor:
    processor = Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), "", lanes=4, registers=32)
    if processor.arm:
        # LLVM would take all that the core's design has, such as SVE, though a system may turn it off.
        return replace(processor, name="generic", features=_arm_features())
    if not processor.x86:
        return processor
    processor = replace(processor, features=llvm.get_host_cpu_features().flatten())
    if processor.has("avx512f"):
        return replace(processor, lanes=16)
    return replace(processor, lanes=8 if processor.has("avx") else 4, registers=16)


def _arm_features() -> str:
    """Those that the system reports, if it does, and that the kernels gain from."""
    with suppress(RuntimeError):
        return "+neon,+lse" if llvm.get_host_cpu_features().get("lse") else "+neon"
    return "+neon"
