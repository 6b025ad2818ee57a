"""A model as PyTorch source that needs nothing of this package.

Each module is printed from its value in the graph. Their names and nesting are those of `Darknet`, so that the
weights have the same keys.
"""

import inspect
import operator
import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from darknet_py.export.python_text import (
    ATOM,
    LINE,
    POWER,
    PRODUCT,
    SUM,
    PythonExpression,
    literal,
    method,
    number,
    string,
)
from darknet_py.model import Model
from darknet_py.nn import Darknet, functional
from darknet_py.nn.blocks import Block, Origins
from darknet_py.nn.darknet import IMAGE
from darknet_py.nn.definitions import Function, Recipe, module_recipe
from darknet_py.support.arrays import Array

_LARGEST_LITERAL = 32
_INFIX = {
    operator.add: ("+", SUM),
    operator.sub: ("-", SUM),
    operator.mul: ("*", PRODUCT),
    operator.truediv: ("/", PRODUCT),
    operator.pow: ("**", POWER),
}
_CONV_BLOCK = '''
class ConvBlock(nn.Sequential):
    """Convolution, batch norm and activation. Padding defaults to half the size."""

    def __init__(
        self,
        channels: int,
        filters: int,
        size: int,
        activation: nn.Module,
        *,
        batch_norm: bool = True,
        eps: float = 1e-05,
        **window: int | tuple[int, int],
    ) -> None:
        super().__init__()
        window.setdefault("padding", size // 2)
        self.conv = nn.Conv2d(channels, filters, size, bias=not batch_norm, **window)
        if batch_norm:
            self.bn = nn.BatchNorm2d(filters, eps, momentum=0.01)
        self.activation = activation
'''
_LOAD = '''
def load() -> Model:
    """The model with its weights, in eval mode."""
    stored = load_file(Path(__file__).with_suffix(".safetensors"))
    weights = {{key.replace("module_list.", "layer"): stored[key] for key in stored}}
    model = Model()
    model.load_state_dict(weights{})
    return model.eval()
'''


def standalone_source(model: Model) -> tuple[str, dict[str, Array]]:
    """The file's text, and the constants that its weights file needs beside the stored arrays."""
    printer = _Printer(model)
    return printer.source(), printer.constants


class _Printer:
    def __init__(self, model: Model) -> None:
        self._origins: Origins = {}
        self._model = Darknet(model, self._origins)
        self._classes: dict[tuple[str, str], str] = {}
        self._helpers: dict[str, str] = {}
        self.constants: dict[str, Array] = {}

    def source(self) -> str:
        attributes, forward = self._layers()
        ties = self._ties()
        parts = [*self._helpers.values(), *(f"class {name}{body}" for (_, body), name in self._classes.items())]
        parts += [self._main_class(attributes + ties, forward), _LOAD.format(", strict=False" if ties else "")]
        code = "\n\n\n".join(part.strip() for part in parts)
        return f"{self._preamble(code)}\n\n\n{code}\n"

    def _preamble(self, code: str) -> str:
        lines = ['"""A network ported from Darknet. `load()` returns it, ready to run."""', ""]
        lines += ["from pathlib import Path", ""]
        if "torch." in code:
            lines.append("import torch")
        if "F." in code:
            lines.append("import torch.nn.functional as F")
        lines += ["from safetensors.torch import load_file", "from torch import Tensor, nn"]
        if self._model.names:
            lines += ["", "NAMES = [", *(f"    {string(name)}," for name in self._model.names), "]"]
        return "\n".join(lines)

    def _main_class(self, attributes: list[str], forward: list[str]) -> str:
        network = self._model.network
        output = "the last layer's output"
        if network.heads:
            output = (
                f"(N, boxes, {5 + network.classes}): centre x, centre y, width and height in input pixels, "
                "objectness, and class probabilities"
            )
        about = (
            f"From (N, {network.input.channels}, H, W) floats in 0..1 to {output}. Darknet fits pictures to "
            f"{network.size[0]}x{network.size[1]} by {network.resize_rule()}."
        )
        wrapped = "\n    ".join(textwrap.wrap(about, LINE - 8))
        methods = [method("__init__(self) -> None", ["super().__init__()", *attributes])]
        methods.append(method("forward(self, image: Tensor) -> Tensor", forward))
        if network.states:
            resets = [f"self.layer{state.layer}.{state.name}.state = None" for state, _ in network.states]
            methods.append(method("reset_state(self) -> None", resets))
        return f'class Model(nn.Module):\n    """{wrapped}\n    """\n\n' + "\n\n".join(methods)

    def _layers(self) -> tuple[list[str], list[str]]:
        """The lines of `Model.__init__` and of `Model.forward`."""
        model, attributes, forward = self._model, list[str](), list[str]()
        sources = [list(each) for each in model.sources]
        is_alias = [isinstance(m, Block) and not m.steps for m in model.module_list]
        for each in sources:  # A route from one layer only gives it another name.
            for position, source in enumerate(each):
                each[position] = sources[source][0] if source != IMAGE and is_alias[source] else source
        real = [index for index in range(len(sources)) if not is_alias[index]]
        ends = [sources[i][0] if is_alias[i] else i for i in model.heads or [len(sources) - 1]]
        following = dict(pairwise(real))
        kept = {s for index in real for s in sources[index] if following.get(s) != index} | (set(ends) - set(real[-1:]))
        names = {i: f"boxes{i}" if i in model.heads else f"x{i}" if i in kept else "x" for i in real} | {IMAGE: "image"}
        used = {source for index in real for source in sources[index]} | set(ends)

        for index in real:
            module, inputs = model.module_list[index], [names[source] for source in sources[index]]
            if isinstance(module, Block) and (expression := self._as_expression(module, inputs)):
                value = expression
            else:
                value = f"self.layer{index}({', '.join(inputs)})"
                only = next(module.children()) if isinstance(module, nn.Sequential) and len(module) == 1 else module
                plain = only if not only.state_dict() and not model.network.layers[index].stored else module
                attributes.append(f"self.layer{index} = {self._constructor(plain, str(index))}")
            forward.append(f"{names[index] if index in used else '_'} = {value}")
        results = [names[index] for index in ends]
        for position, zeros in enumerate(model.network.head_padding):
            if zeros:
                results[position] = f"F.pad({results[position]}, (0, {zeros}))"
        if len(results) == 1 and forward and forward[-1].startswith(f"{results[0]} = "):
            forward[-1] = f"return {forward[-1].partition(' = ')[2]}"
        else:
            forward.append(
                f"return torch.cat([{', '.join(results)}], dim=1)" if results[1:] else f"return {results[0]}"
            )
        return attributes, forward

    def _ties(self) -> list[str]:
        """Assignments for `share_index`. The weights file has each shared array once."""
        owners, lines = dict[int, str](), list[str]()
        for index, module in enumerate(self._model.module_list):
            shared = {"bn": getattr(module, "bn", None)}
            shared |= {
                f"conv.{name}": getattr(getattr(module, "conv", None), name, None) for name in ("weight", "bias")
            }
            for name, part in shared.items():
                path = f"self.layer{index}.{name}"
                if part is not None and owners.setdefault(id(part), path) != path:
                    lines.append(f"{path} = {owners[id(part)]}")
        return lines

    # Modules

    def _constructor(self, module: nn.Module, path: str) -> str:
        if isinstance(module, nn.Sequential) and type(getattr(module, "conv", None)) is nn.Conv2d:
            return self._conv_block(module, path)
        if isinstance(module, nn.Sequential):
            block = Block("".join(name.title() for name, _ in module.named_children()), 1)
            for name, child in module.named_children():
                block.add_module(name, child)
            block.steps, block.result = block.chain(), len(module)
            return self._class(block, path)
        if isinstance(module, Block):
            return self._class(module, path)
        recipe = self._recipe(module)
        defaults = {name: each.default for name, each in inspect.signature(recipe.func).parameters.items()}
        return f"{self._reference(recipe.func)}({', '.join(_arguments(recipe.args, recipe.keywords, defaults))})"

    def _conv_block(self, module: nn.Sequential, path: str) -> str:
        self._helpers["ConvBlock"] = _CONV_BLOCK
        recipe, activation = self._recipe(module[0]), "nn.Identity()"
        if hasattr(module, "activation"):
            activation = self._constructor(module.get_submodule("activation"), f"{path}.activation")
        keywords = {key: value for key, value in recipe.keywords.items() if key != "bias"}
        if hasattr(module, "bn"):
            keywords["eps"] = self._recipe(module.get_submodule("bn")).keywords["eps"]
        else:
            keywords["batch_norm"] = False
        defaults = {"stride": 1, "padding": recipe.args[2] // 2, "dilation": 1, "groups": 1, "eps": 1e-5}
        arguments = _arguments([*recipe.args, activation], keywords, defaults)
        return f"ConvBlock({', '.join(arguments)})"

    def _recipe(self, module: nn.Module) -> Recipe:
        recipe = module_recipe(self._origins[module])
        assert recipe
        return recipe

    def _class(self, block: Block, path: str) -> str:
        """Define a class for the block, unless an equal one is defined. Small constants are its arguments."""
        lines, parameters, arguments = ["super().__init__()"], ["self"], []
        for name, child in block.named_children():
            lines.append(f"self.{name} = {self._constructor(child, f'{path}.{name}')}")
        for name, parameter in block.named_parameters(recurse=False):
            lines.append(f"self.{name} = nn.Parameter(torch.empty({', '.join(map(str, parameter.shape))}))")
        for name, buffer in block.named_buffers(recurse=False):
            lines.append(self._buffer(name, buffer, path))
            if buffer.numel() <= _LARGEST_LITERAL:
                parameters.append(f"{name}: list")
                arguments.append(f"{name}={literal(buffer)}")
        inputs = ["x", *(["image"] if block.title.endswith(("Yolo", "Region")) else [])]
        inputs = [*inputs, *(f"x{n + 1}" for n in range(len(inputs), block.arity))][: block.arity]
        body = self._statements(block, inputs)
        methods = [method(f"__init__({', '.join(parameters)}) -> None", lines)] if lines[1:] else []
        methods.append(method(f"forward(self, {', '.join(f'{name}: Tensor' for name in inputs)}) -> Tensor", body))
        key = block.title, "(nn.Module):\n" + "\n\n".join(methods)
        namesakes = sum(title == block.title for title, _ in self._classes)
        title = f"{block.title}Layer" if hasattr(functional, block.title) or block.title == "Model" else block.title
        name = self._classes.setdefault(key, title + (str(namesakes + 1) if namesakes else ""))
        return f"{name}({', '.join(arguments)})"

    def _buffer(self, name: str, buffer: Tensor, path: str) -> str:
        shape = ", ".join(map(str, buffer.shape))
        if buffer.numel() > _LARGEST_LITERAL:
            self.constants[f"{path}.{name}"] = buffer.numpy()
            return f'self.register_buffer("{name}", torch.empty({shape}, dtype={buffer.dtype}))'
        values = f"torch.tensor({name}, dtype={buffer.dtype}).view({shape})"
        return f'values = {values}\nself.register_buffer("{name}", values, persistent=False)'

    # Expressions

    def _as_expression(self, block: Block, inputs: list[str]) -> str | None:
        """The block in one expression, if it holds nothing and is that short."""
        if list(block.buffers()) or block.state_dict() or any(type(m) is not nn.Identity for m in block.children()):
            return None
        *others, last = self._statements(block, inputs)
        return None if others else last.removeprefix("return ")

    def _statements(self, block: Block, inputs: list[str]) -> list[str]:
        uses = Counter(a for step in block.steps for a in step.arguments or () if isinstance(a, int))
        uses[block.result] += 1
        results, lines, taken = [PythonExpression(name) for name in inputs], list[str](), set(inputs)
        for slot, (target, arguments) in enumerate(block.steps, start=block.arity):
            operands = [results[a] if isinstance(a, int) else number(a) for a in arguments or ()]
            if not isinstance(target, str):
                code = self._call(target, operands)
            elif arguments is None:
                code = PythonExpression(f"self.{target}")
            elif isinstance(getattr(block, target, None), nn.Identity):
                code = operands[0]
            else:
                code = PythonExpression(f"self.{target}({', '.join(operand.text for operand in operands)})")
            name = block.names.get(slot, "") if not isinstance(target, str) or uses[slot] > 1 else ""
            is_simple = re.fullmatch(r"[\w.]+", code.text)
            if not uses[slot]:
                lines.append(code.text)
            elif (
                not is_simple
                and (name or uses[slot] > 1 or len(code.text) > 70)
                and (slot != block.result or uses[slot] > 1)
            ):
                name = next(
                    n for n in (name or "y", *(f"{name or 'y'}{n}" for n in range(2, slot + 3))) if n not in taken
                )
                taken.add(name)
                lines.append(f"{name} = {code.text}")
                code = PythonExpression(name)
            results.append(code)
        return [*lines, f"return {results[block.result].text}"]

    def _call(self, function: Function, operands: Sequence[PythonExpression]) -> PythonExpression:
        keywords: dict[str, Any] = {}
        if isinstance(function, partial):
            keywords, function = function.keywords, function.func
        first, texts = operands[0].within(ATOM), [operand.text for operand in operands]
        if function in _INFIX:
            symbol, binding = _INFIX[function]
            return PythonExpression(
                f"{operands[0].within(binding + (binding == POWER))} {symbol} {operands[1].within(binding + 1)}",
                binding,
            )
        if function is torch.narrow:
            return PythonExpression(f"{first}[:, {keywords['start'] or ''}:{keywords['start'] + keywords['length']}]")
        if function is functional.concat:
            return PythonExpression(f"torch.cat([{', '.join(texts)}], dim=1)")
        settings = [f"{key}={number(v).text if isinstance(v, float) else v}" for key, v in keywords.items() if v != ()]
        if getattr(torch, function.__name__, None) is function and hasattr(Tensor, function.__name__):
            return PythonExpression(f"{first}.{function.__name__}({', '.join(texts[1:] + settings)})")
        return PythonExpression(f"{self._reference(function)}({', '.join(texts + settings)})")

    def _reference(self, thing: Function) -> str:
        if thing.__module__ == functional.__name__:
            self._helpers[thing.__name__] = re.sub(r"  # type: .*", "", inspect.getsource(thing))
            return str(thing.__name__)
        return f"{'nn' if isinstance(thing, type) else 'torch'}.{thing.__name__}"


def _arguments(
    positional: Sequence[object], keywords: Mapping[str, object], defaults: Mapping[str, object]
) -> list[str]:
    """Without those that have their default. A pair of equal numbers is written as one."""
    texts = list(map(str, positional))
    for key, given in keywords.items():
        value = given[0] if isinstance(given, tuple) and len(set(given)) == 1 else given
        if value != defaults.get(key):
            texts.append(f"{key}={value}")
    return texts
