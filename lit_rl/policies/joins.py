"""Scoring the joins that could come next in a plan.

Shapes: B batch, N relations, M = 2N - 1 nodes, A candidates, H width; S and C count the nodes and
candidates that a batch really has, without padding. A state holds:

    nodes        [B, M, NODE_FEATURES]  the forest so far: relations first, then joins
    links        [B, M, 4]              left child, right child, kind and root; -1 where none
    graph        [B, N, N]              how strongly two relations are linked
    moves        [B, A, 3]              each candidate's left root, right root and kind
    move_features [B, A, JOIN_FEATURES]
    action_mask  [B, A]
    timed        [B]                    1 if rewards come from executed time, 0 from estimates

A join's kind is below JOIN_KINDS. A relation's is JOIN_KINDS plus the number of its table.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from tensordict import TensorDict
from tensordict.nn import InteractionType
from tensordict.nn.probabilistic import interaction_type
from torch import Tensor, nn
from torch.nn import functional as F

from lit_rl.errors import require_positive
from lit_rl.networks.tree_convolution import TreeConvolution, pool_trees
from lit_rl.policies.base import Valuation, ValuePolicy
from lit_rl.policies.greedy import epsilon_ranked
from lit_rl.streams import MASK

JOIN_FEATURES, RELATION_FEATURES = 10, 8
NODE_FEATURES = JOIN_FEATURES + RELATION_FEATURES
JOIN_KINDS, TABLES = 12, 256  # further tables, and all subqueries, share number 0
State = Mapping[str, Tensor]


class _Forests(NamedTuple):
    """The nodes of a batch, packed. Row 0 stands for a missing child."""

    inputs: Tensor  # [S, H]
    children: Tensor  # [S, 2]
    root: Tensor  # [S]
    owner: Tensor  # [S] which state
    row: Tensor  # [B, M] where each node went
    query: Tensor  # [B, H]


class JoinPolicy(ValuePolicy):
    """A query encoder, tree convolutions, pooling, and heads for a join's cost and what follows.

    Args:
        width: Channels of each node.
        layers: Tree convolutions.
    """

    def __init__(self, width: int = 64, layers: int = 2) -> None:
        require_positive("model.policy", width=width, layers=layers)
        super().__init__(width=width, layers=layers)
        self.in_keys = ["nodes", "links", "graph", "moves", "move_features", "timed", MASK]
        self.out_keys = ["action"]
        self.kinds = nn.Embedding(JOIN_KINDS + TABLES, width)
        nn.init.zeros_(self.kinds.weight)  # so that what was never met adds nothing
        self.embed = nn.Linear(NODE_FEATURES, width)
        self.timed = nn.Parameter(torch.zeros(width))
        self.own, self.neighbours = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.convolutions = nn.ModuleList(TreeConvolution(width) for _ in range(layers))
        self.tree = nn.Linear(3 * width, width)
        self.sides = nn.Linear(width, 2 * width, bias=False)
        self.join = nn.Linear(2 * width, width)
        self.context = nn.Linear(2 * width, width)
        self.taken = nn.Linear(width, width, bias=False)
        self.ahead = nn.Linear(width, width, bias=False)
        self.cost_now, self.cost_later = nn.Linear(width, 1), nn.Linear(width, 1)

    def values(self, state: TensorDict) -> Tensor:
        legal = state[MASK]
        value = self.rate(state, *legal.nonzero(as_tuple=True)).value
        return value.new_zeros(legal.shape).masked_scatter_(legal, value)

    def value_of(self, state: TensorDict, action: Tensor) -> Valuation:
        return self.rate(state, torch.arange(len(action), device=action.device), action)

    def features(self, state: TensorDict) -> Tensor:
        return self._forests(state).query

    def forward(self, step: TensorDict) -> TensorDict:
        if interaction_type() != InteractionType.RANDOM:
            return super().forward(step)
        return step.set("action", epsilon_ranked(self.values(step), step[MASK], step["epsilon"]))

    def rate(self, state: State, which: Tensor, action: Tensor) -> Valuation:
        """Value C candidates in one pass, given each one's state [C] and place [C]."""
        forests, moves = self._forests(state), state["moves"][which, action].long()
        stored, sides = len(forests.inputs), forests.row[which[:, None], moves[:, :2]]  # [C, 2]
        numbers = state["move_features"][which, action].float()
        new = F.linear(numbers, self.embed.weight[:, :JOIN_FEATURES], self.embed.bias)
        new = new + self.kinds(moves[:, 2]) + state["timed"][which, None] * self.timed
        nodes, children = torch.cat([forests.inputs, new]), torch.cat([forests.children, sides])
        for convolution in self.convolutions:
            nodes = convolution(nodes, children, stored)
        nodes, new = nodes[:stored], nodes[stored:]
        # Only the rows of roots are read from here on.
        pooled = pool_trees(nodes, forests.root)
        # A sum as well, since the logarithm of a join's size is nearly a sum over its relations.
        is_relation = (forests.children[:, :1] == 0).to(nodes.dtype)
        summed = torch.zeros_like(nodes).index_add_(0, forests.root, nodes * is_relation)
        trees = self.tree(torch.cat([nodes, pooled, summed / 4], 1)).relu_()  # [S, H]
        whole = torch.maximum(new, torch.maximum(pooled[sides[:, 0]], pooled[sides[:, 1]]))
        as_sides = 2 * sides + torch.arange(2, device=sides.device)
        inputs = F.embedding_bag(as_sides, self.sides(trees).view(2 * stored, -1), mode="sum")
        join = (self.join(torch.cat([new, whole], 1)) + inputs).relu_()  # [C, H]
        later = self._later(forests, trees, join, which, sides)
        reward = -F.softplus(self.cost_now(join)[:, 0])
        return Valuation(reward - later, reward)

    def _later(
        self, forests: _Forests, trees: Tensor, join: Tensor, which: Tensor, sides: Tensor
    ) -> Tensor:  # [C]
        """Return the cost of the joins that remain, from the trees that a candidate leaves."""
        is_root = forests.root == torch.arange(len(trees), device=trees.device)
        is_root[0] = False
        rest = trees.new_zeros(forests.query.shape)
        rest.index_add_(0, forests.owner, trees * is_root[:, None])
        context = self.context(torch.cat([rest / 4, forests.query.to(rest.dtype)], 1))  # [B, H]
        taken = F.embedding_bag(sides, self.taken(trees), mode="sum")
        hidden = (self.ahead(join) + context[which] + taken).relu_()
        roots = trees.new_zeros(len(context)).index_add_(0, forests.owner, is_root.to(trees.dtype))
        return F.softplus(self.cost_later(hidden)[:, 0]) * (roots[which] > 2)

    def _forests(self, state: State) -> _Forests:
        links, graph = state["links"].long(), state["graph"].float()
        present = links[..., 3] >= 0  # [B, M]
        owner, slot = present.nonzero(as_tuple=True)
        # One more column stays 0, for the links that are -1.
        row = F.pad(present.flatten().cumsum(0).view_as(present) * present, (0, 1))
        links = links[owner, slot]
        inputs = self.embed(state["nodes"][owner, slot].float()) + self.kinds(links[:, 2])
        inputs = F.pad(inputs + state["timed"][owner, None] * self.timed, (0, 0, 1, 0))
        linked = F.pad(row[owner[:, None], links[:, [0, 1, 3]]], (0, 0, 1, 0))
        # The query encoder: one round of messages over the join graph, and their sum.
        is_relation = graph.diagonal(dim1=1, dim2=2) > 0  # [B, N]
        relations = inputs[row[:, : graph.shape[1]] * is_relation]  # [B, N, H]
        messages = (graph / graph.sum(2, keepdim=True).clamp(min=1)) @ relations
        encoded = (self.own(relations) + self.neighbours(messages)).relu_()
        query = (encoded * is_relation[..., None]).sum(1) / 4
        return _Forests(inputs, linked[:, :2], linked[:, 2], F.pad(owner, (1, 0)), row, query)
