"""What a cfg means in each fork of Darknet and each PyTorch port, where they differ."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from darknet_py.graph.ops import BATCH_NORM_EPSILON
from darknet_py.pictures.resize import BORDER
from darknet_py.sections import ports
from darknet_py.sections.registry import KINDS, SectionKind
from darknet_py.support.errors import DarknetError
from darknet_py.support.spelling import suggestion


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
    # What batch norm adds to the variance, and the grey around a letterboxed picture.
    epsilon: float = BATCH_NORM_EPSILON
    border: float = BORDER

    # A PyTorch port always letterboxes, and takes the last value of a repeated key. `ports.py` reads the traits below.
    is_port: bool = False
    # Any other activation means linear.
    activations: tuple[str, ...] = ()
    always_pads: bool = False
    reads_groups: bool = True
    weighs_shortcuts: bool = False
    # Whether [yolo] applies the logistic function to its sizes too, and decodes as with new_coords=1 and scale_x_y=2.
    squashes_sizes: bool = False
    reads_new_coords: bool = False
    # Whether the class probability is 1 when there is only one class.
    trusts_a_single_class: bool = False

    @property
    def kinds(self) -> Mapping[str, SectionKind]:
        return {**KINDS, **self.sections}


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
_PORT = replace(
    ALEXEYAB, aliases=(), is_port=True, sections=ports.EVERY_PORT, border=114 / 255, activations=("leaky", "mish")
)
_ULTRALYTICS = replace(
    _PORT,
    name="ultralytics",
    sections=ports.ULTRALYTICS,
    epsilon=1e-4,
    activations=("leaky", "swish", "mish"),
    weighs_shortcuts=True,
)
DIALECTS = [
    ALEXEYAB,
    PJREDDIE,
    _ULTRALYTICS,
    replace(
        _ULTRALYTICS,
        name="wongkinyiu",
        sections=ports.WONGKINYIU,
        activations=(*_ULTRALYTICS.activations, "silu", "logistic"),
        squashes_sizes=True,
    ),
    replace(_PORT, name="ultralytics-2019", header_version=(0, 0, 0), activations=("leaky",), reads_groups=False),
    replace(_PORT, name="tanluren", reads_groups=False, trusts_a_single_class=True),
    replace(
        _PORT, name="spurslipu", sections=ports.SPURSLIPU, activations=("h_swish", "relu6", "relu", "leaky", "mish")
    ),
    replace(
        _PORT,
        name="eriklindernoren",
        header_version=(0, 0, 0),
        sections=ports.ERIKLINDERNOREN,
        border=0,
        activations=("leaky", "mish", "logistic", "swish"),
        always_pads=True,
        reads_groups=False,
        reads_new_coords=True,
    ),
]


def dialect_named(name: str) -> Dialect:
    by_name = {each: dialect for dialect in DIALECTS for each in (dialect.name, *dialect.aliases)}
    if name.lower() not in by_name:
        raise DarknetError(f"unknown dialect {name}. {suggestion(name, by_name)}")
    return by_name[name.lower()]
