"""What a cfg means in each fork of Darknet, where they differ."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from darknet_py.support.errors import DarknetError
from darknet_py.support.spelling import suggestion

if TYPE_CHECKING:
    from darknet_py.sections.registry import SectionKind


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """A definition reads these traits from `layer.dialect`, and never asks for the name."""

    name: str
    aliases: tuple[str, ...] = ()
    header_version: tuple[int, int, int]
    # Section kinds that only this fork has, or that differ in more than a trait. They come before the common ones.
    sections: Mapping[str, SectionKind] = field(default_factory=dict)

    # Whether [batchnorm] stores a bias, unless the size of the weights says otherwise.
    batchnorm_has_bias: bool
    # Whether [shortcut] applies alpha= and beta=.
    scales_shortcuts: bool
    # Whether coords= above 4 in [region] means mask values, and the activation of its classes without softmax=1.
    region_has_masks: bool
    region_class_activation: str
    dropout_probability: float
    # The order of the gates' matrices in the weights file, and whether [gru] reads tanh=.
    gru_order: str
    lstm_order: str
    gru_reads_tanh: bool
    # Whether xnor=1 packs its input into bits. It then ignores groups=, and sees a border of -1.
    packs_xnor_bits: bool


ALEXEYAB = Dialect(
    name="alexeyab",
    aliases=("ab",),
    header_version=(0, 2, 5),
    batchnorm_has_bias=True,
    scales_shortcuts=False,
    region_has_masks=False,
    region_class_activation="linear",
    dropout_probability=0.2,
    gru_order="uz ur uh wz wr wh",
    lstm_order="wf wi wg wo uf ui ug uo",
    gru_reads_tanh=False,
    packs_xnor_bits=True,
)
PJREDDIE = Dialect(
    name="pjreddie",
    aliases=("pj",),
    header_version=(0, 2, 0),
    batchnorm_has_bias=False,
    scales_shortcuts=True,
    region_has_masks=True,
    region_class_activation="logistic",
    dropout_probability=0.5,
    gru_order="wz wr wh uz ur uh",
    lstm_order="wi wf wo wg ui uf uo ug",
    gru_reads_tanh=True,
    packs_xnor_bits=False,
)
# A header's version stands for the first dialect here that writes it.
DIALECTS = [ALEXEYAB, PJREDDIE]


def dialect_named(name: str) -> Dialect:
    by_name = {each: dialect for dialect in DIALECTS for each in (dialect.name, *dialect.aliases)}
    if name.lower() not in by_name:
        raise DarknetError(f"unknown dialect {name}. {suggestion(name, by_name)}")
    return by_name[name.lower()]
