"""Convolution over binary trees (Mou et al., arXiv:1409.5718), packed and with shared subtrees.

Shapes: S stored nodes of all forests, C candidates, R roots, H width.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class TreeConvolution(nn.Module):
    """Mix each node with its two children, then normalise that node alone.

    A node's result depends only on what lies beneath it. So a candidate, a new root over two
    stored nodes, costs one row however large its tree is.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = nn.Linear(width, width)
        self.as_child = nn.Linear(width, 2 * width, bias=False)
        self.norm = nn.LayerNorm(width)

    def forward(
        self,
        nodes: Tensor,  # [S + C, H] the stored nodes, then the candidates
        children: Tensor,  # [S + C, 2] rows of stored nodes
        stored: int,
    ) -> Tensor:  # [S + C, H]
        # Row 2i is node i as a left child, and row 2i + 1 as a right one.
        sides = self.as_child(nodes[:stored]).view(2 * stored, -1)
        rows = 2 * children + torch.arange(2, device=children.device)
        return nodes + self.norm(self.own(nodes) + F.embedding_bag(rows, sides, mode="sum")).relu_()


def pool_trees(nodes: Tensor, root: Tensor) -> Tensor:  # [S, H], [S] -> [S, H]
    """Dynamic pooling: a root's row gets each channel's maximum over its tree."""
    return nodes.scatter_reduce(0, root[:, None].expand_as(nodes), nodes, "amax")
