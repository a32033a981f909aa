"""Key graphs batched by tree level, and the recursive encoder that runs over them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator.key_graph import KeyGraph
from PartVesselGen.Logic.generator.layers import mlp
from PartVesselGen.Logic.generator.tensors import to_array, to_tensor
from PartVesselGen.Logic.vessels.arrays import Ints


def pack(graphs: Sequence[KeyGraph], beside: nn.Module) -> dict[str, Tensor]:
    """Many graphs as one list of nodes: each graph's root, and each node's children."""
    roots = np.cumsum([0, *(len(graph.parents) for graph in graphs[:-1])])
    children = [np.where(g.children >= 0, g.children + root, -1) for g, root in zip(graphs, roots, strict=True)]
    return {"roots": to_tensor(roots, beside), "children": to_tensor(np.concatenate(children), beside)}


@dataclass(frozen=True)
class Levels:
    """Some packed graphs, with their nodes listed level by level and each level in its parents' order."""

    nodes: Tensor
    trees: Tensor
    """For each node, its graph's place in the batch."""
    sizes: list[int]
    links: list[Tensor]
    """For each level but the first, each node's place among the left and right children of the one above."""

    @classmethod
    def of(cls, packed: dict[str, Tensor], chosen: Ints, beside: nn.Module) -> "Levels":
        children = to_array(packed["children"])
        nodes, trees, links = [to_array(packed["roots"])[chosen]], [np.arange(len(chosen))], []
        while len(link := np.flatnonzero(children[nodes[-1]] >= 0)):
            nodes.append(children[nodes[-1]].ravel()[link])
            trees.append(trees[-1][link // 2])
            links.append(to_tensor(link, beside))
        sizes = [len(level) for level in nodes]
        return cls(to_tensor(np.concatenate(nodes), beside), to_tensor(np.concatenate(trees), beside), sizes, links)


class RecursiveEncoder(nn.Module):
    """Equation 1: a node's state is an MLP of its attributes and its children's states."""

    def __init__(self, attributes: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.merge = nn.Sequential(mlp(attributes + 2 * width, width, width), nn.LayerNorm(width))

    def forward(self, attributes: Tensor, levels: Levels) -> Tensor:
        """The roots' states, from attributes in the order of `levels.nodes`."""
        rows = attributes.split(levels.sizes)
        state = attributes.new_zeros(0, self.width)
        for depth in reversed(range(len(rows))):
            below = attributes.new_zeros(2 * len(rows[depth]), self.width)
            if depth < len(levels.links):
                below = below.index_copy(0, levels.links[depth], state)
            state = self.merge(torch.cat([rows[depth], below.view(-1, 2 * self.width)], 1))
        return state
