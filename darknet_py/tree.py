"""The word tree of YOLO9000: classes that are kinds of other classes."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from darknet_py.graph import Value, concat, ops
from darknet_py.support.arrays import Array

_SOFTMAX = ops.Softmax()


@dataclass(frozen=True)
class Tree:
    """`parents[i]` is the parent of class `i`, which comes before it, or -1 for a root."""

    parents: tuple[int, ...]

    @cached_property
    def groups(self) -> list[range]:
        """Runs of siblings, each of which shares a softmax."""
        runs = (list(run) for _, run in groupby(range(len(self.parents)), self.parents.__getitem__))
        return [range(run[0], run[-1] + 1) for run in runs]

    def softmax(self, logits: Value) -> Value:
        """Each class's probability, given its parent."""
        members, order = self._by_group_size
        return concat([logits.gather(m.ravel()).softmax(groups=len(m)) for m in members]).gather(order)

    def absolute(self, conditional: Value) -> Value:
        """Each class's probability, as the product along its path to the root."""
        count = len(self.parents)
        # An extra class of probability 1 stands above the roots. Each round doubles the length of the paths covered.
        ancestors = np.append(np.array(self.parents) % (count + 1), count)
        products = concat([conditional, conditional.slice(0, 1) * 0 + 1])
        while (ancestors < count).any():
            products = products * products.gather(ancestors)
            ancestors = ancestors[ancestors]
        return products.slice(0, count)

    def descend(self, logits: Array, confidence: float = 0.5) -> int:
        """The most specific class that is still likely, as pjreddie's hierarchy_top_prediction finds it.

        It reads only the groups on its way: a few dozen of YOLO9000's 9,418 values.
        """
        node, absolute, likelihood = -1, 1.0, 1.0
        while group := self._children.get(node):
            conditional = _SOFTMAX.evaluate(logits[None, group.start : group.stop])[0]
            best = group.start + int(conditional.argmax())
            absolute *= conditional[best - group.start]
            likelihood *= absolute
            if likelihood <= confidence:
                return best if node < 0 else node
            node = best
        return node

    @cached_property
    def group_of(self) -> list[range]:
        """Each class's siblings."""
        return [group for group in self.groups for _ in group]

    @cached_property
    def _children(self) -> dict[int, range]:
        return {self.parents[group.start]: group for group in reversed(self.groups)}

    @cached_property
    def _by_group_size(self) -> tuple[list[Array], Array]:
        """Equally large groups as the rows of one matrix, since they can share an op; and the classes' order."""
        members = [np.array(list(groups)) for _, groups in groupby(sorted(self.groups, key=len), len)]
        return members, np.argsort(np.concatenate([m.ravel() for m in members]))
