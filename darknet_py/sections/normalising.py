"""Sections that rescale or squash values."""

from functools import reduce
from operator import add

from darknet_py.graph import Value, apply, concat, ops
from darknet_py.sections.builder import Builder
from darknet_py.sections.convolution import store_statistics
from darknet_py.sections.registry import register_section
from darknet_py.support import limits
from darknet_py.tree import Tree


@register_section("activation")
def activation(layer: Builder) -> Value:
    return layer.activate(layer.input)


@register_section("logistic")
def logistic(layer: Builder) -> Value:
    return layer.input.sigmoid()


@register_section("iseg")
def iseg(layer: Builder) -> Value:
    x, classes, ids = layer.input, layer.integer("classes", 20), layer.integer("ids", 32)
    if x.channels != classes + ids:
        raise layer.error(f"classes={classes} and ids={ids} need filters={classes + ids} before it, not {x.channels}")
    return concat([x.slice(0, classes).sigmoid(), x.slice(classes)])


@register_section("batchnorm")
def batchnorm(layer: Builder) -> Value:
    x = layer.input
    bias = layer.store("bn.bias", (x.channels,), 0, rows=None if layer.conventions.batchnorm_has_bias else 0)
    return apply(ops.BatchNorm(layer.dialect.epsilon), x, *store_statistics(layer, "", bias), name="bn")


@register_section("l2norm")
def l2norm(layer: Builder) -> Value:
    x = layer.input
    return x / (x * x).sum(1).maximum(1e-30).sqrt()


@register_section("normalization", "lrn")
def normalization(layer: Builder) -> Value:
    x, size = layer.input, layer.integer("size", 5, high=min(limits.LIST_ITEMS, 2 * layer.input.channels - 1))
    alpha, beta, kappa = layer.number("alpha", 0.0001), layer.number("beta", 0.75), layer.number("kappa", 1)
    squares = x * x
    padded = apply(ops.Pad(channels=((size - 1) // 2, size // 2)), squares)
    window = reduce(add, (padded.slice(start, start + x.channels) for start in range(size)))
    # Darknet's running sum starts one channel short, and so lacks that square in every window.
    return x * ((window - squares.slice(size // 2, size // 2 + 1)) * alpha + kappa) ** -beta


@register_section("softmax", "soft", inert="noloss")
def softmax(layer: Builder) -> Value:
    x, groups, spatial = layer.input, layer.integer("groups", 1), layer.flag("spatial")
    temperature = layer.number("temperature", 1)
    if temperature <= 0:
        raise layer.error(f"temperature={temperature:g} must be above 0", "temperature")
    if "tree" in layer:
        flat = x.flatten() / temperature
        layer.tree = read_tree(layer, flat.channels)
        return layer.tree.softmax(flat)
    return x.softmax() if spatial else (x.flatten() / temperature).softmax(groups)


def read_tree(layer: Builder, classes: int) -> Tree:
    path, parents = layer.text("tree"), list[int]()
    for number, line in enumerate(layer.lines("tree"), start=1):
        parent = "".join(line.split()[1:2])
        if not (parent == "-1" or (parent.isdecimal() and len(parent) < 10 and int(parent) < len(parents))):
            raise layer.error(f"{path}:{number} must be a name and the index of an earlier line, or -1", "tree")
        parents.append(int(parent))
    if len(parents) != classes:
        raise layer.error(f"has {classes} classes, but {path} lists {len(parents)}", "tree")
    return Tree(tuple(parents))
