"""Convolution over binary trees (Mou et al., arXiv:1409.5718), packed and with shared subtrees.

Shapes: S nodes, H width.
"""

from torch import Tensor, nn
from torch.nn import functional as F


class TreeConvolution(nn.Module):
    """Mix each node with its two children, then normalise that node alone.

    A node's result depends only on what lies beneath it. So what a subtree offers a parent is
    computed once, and a candidate parent costs one row however large its tree is.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = nn.Linear(width, width)
        self.as_child = nn.Linear(width, 2 * width, bias=False)
        self.norm = nn.LayerNorm(width)

    def offers(self, nodes: Tensor) -> Tensor:  # [S, H] -> [S, 2, H]
        """Return each node's term as a left child, and as a right one."""
        return self.as_child(nodes).unflatten(1, (2, -1))

    def forward(self, nodes: Tensor, from_children: Tensor) -> Tensor:  # [S, H], [S, H] -> [S, H]
        return nodes + self.norm(self.own(nodes).add_(from_children)).relu_()


def gather_offers(offers: Tensor, children: Tensor) -> Tensor:  # [S, 2, W], [C, 2] -> [C, W]
    """Add up the left term of each left child and the right term of each right one."""
    rows = 2 * children
    rows[:, 1] += 1
    return F.embedding_bag(rows, offers.flatten(0, 1), mode="sum")


def pool_trees(nodes: Tensor, root: Tensor) -> Tensor:  # [S, H], [S] -> [S, H]
    """Dynamic pooling: a root's row gets each channel's maximum over its tree."""
    return nodes.scatter_reduce(0, root[:, None].expand_as(nodes), nodes, "amax")
