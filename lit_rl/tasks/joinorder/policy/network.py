"""Scoring the joins that could come next in a plan.

Shapes: B batch, N relations, M = 2N - 1 nodes, A candidates, H width; R and C count the trees and
candidates that a batch really has, without padding. A state holds:

    nodes        [B, M, NODE_FEATURES]  the forest so far: relations first, then joins
    links        [B, M, 5]              left child, right child, kind, root and pick; -1 where none
    graph        [B, N, N]              how strongly two relations are linked
    moves        [B, A, 3]              each candidate's left root, right root and kind
    move_features [B, A, JOIN_FEATURES]
    action_mask  [B, A]
    timed        [B]                    1 if rewards come from executed time, 0 from estimates

A join's kind is below JOIN_KINDS. A relation's is JOIN_KINDS plus the number of its table. Its
pick, below PICKS, names a filter that leaves only a few rows, or is 0.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, cast

import torch
from tensordict import TensorDict
from tensordict.nn import InteractionType
from tensordict.nn.probabilistic import interaction_type
from torch import Tensor, nn
from torch.nn import functional as F

from lit_rl.errors import require_positive
from lit_rl.networks.tree_convolution import TreeConvolution, gather_offers, pool_trees
from lit_rl.policies.base import Valuation, ValuePolicy
from lit_rl.policies.greedy import epsilon_ranked
from lit_rl.utils.specs import MASK

__all__ = ["JoinPolicy"]

JOIN_FEATURES, RELATION_FEATURES = 10, 8
NODE_FEATURES = JOIN_FEATURES + RELATION_FEATURES
PICKS = 2048
JOIN_KINDS, TABLES = 12, 256  # further tables, and all subqueries, share number 0
State = Mapping[str, Tensor]
TYPICAL_COUNT = 4  # sums over relations or trees are divided by it
_OF_MOVES = "moves", "move_features"


class TreeEncodings(NamedTuple):
    """All that later joins need of R trees."""

    pooled: Tensor  # [R, H] the maximum over its nodes
    summed: Tensor  # [R, H] over its relations, since a size's logarithm is nearly such a sum
    summary: Tensor  # [R, H]
    offers: Tensor  # [R, 2, (layers + 2) H] its terms in each layer of a parent, from either side


class JoinPolicy(ValuePolicy):
    """A query encoder, tree convolutions, pooling, and heads for a join's cost and what follows.

    Args:
        width: Channels of each node.
        layers: Tree convolutions.
    """

    def __init__(self, *, width: int = 48, layers: int = 2) -> None:
        require_positive("model.policy", width=width, layers=layers)
        super().__init__(width=width, layers=layers)
        self.in_keys = ["nodes", "links", "graph", "moves", "move_features", "timed", MASK]
        self.out_keys = ["action"]
        self.kinds = nn.Embedding(JOIN_KINDS + TABLES, width)
        nn.init.zeros_(self.kinds.weight)  # so that what was never met adds nothing
        self.picks = nn.Embedding.from_pretrained(torch.zeros(PICKS, width), False, padding_idx=0)
        self.embed = nn.Linear(NODE_FEATURES, width, bias=False)
        self.timed = nn.Parameter(torch.zeros(width))
        self.own, self.neighbours = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.convolutions = nn.ModuleList(TreeConvolution(width) for _ in range(layers))
        self.summary = nn.Linear(3 * width, width)
        self.as_input = nn.Linear(width, 4 * width, bias=False)  # for both heads, from both sides
        self.join, self.cost_now = nn.Linear(width, width), nn.Linear(width, 1)
        self.context = nn.Linear(2 * width, width)
        self.ahead, self.cost_later = nn.Linear(width, width, bias=False), nn.Linear(width, 1)

    def values(self, state: TensorDict) -> Tensor:
        legal = state[MASK]
        value = self._rate(state, *legal.nonzero(as_tuple=True)).value
        return value.new_zeros(legal.shape).masked_scatter_(legal, value)

    def value_of(self, state: TensorDict, action: Tensor) -> Valuation:
        return self._rate(state, torch.arange(len(action), device=action.device), action)

    def features(self, state: TensorDict) -> Tensor:
        return self.encode(state)[1]

    def forward(self, step: TensorDict) -> TensorDict:
        if interaction_type() != InteractionType.RANDOM:
            return super().forward(step)
        return step.set("action", epsilon_ranked(self.values(step), step[MASK], step["epsilon"]))

    def encode(self, state: State) -> tuple[TreeEncodings, Tensor, Tensor]:
        """Return all states' trees, each state's query [B, H], and which nodes are roots [B, M]."""
        links = state["links"].long()
        present = links[..., 3] >= 0
        owner, slot = present.nonzero(as_tuple=True)
        # Where each node is packed. Row 0 stands for a missing child, which the last column finds.
        row = F.pad(present.flatten().cumsum(0).view_as(present) * present, (0, 1))
        packed = links[owner, slot]
        nodes = self._embedded(state["nodes"][owner, slot], packed[:, 2], state["timed"][owner])
        layers = [F.pad(nodes + self.picks(packed[:, 4]), (0, 0, 1, 0))]
        linked = F.pad(row[owner[:, None], packed[:, [0, 1, 3]]], (0, 0, 1, 0))
        children, root, offers = linked[:, :2], linked[:, 2], []
        for convolution in self._convolutions:
            offers.append(convolution.offers(layers[-1]))
            layers.append(convolution(layers[-1], gather_offers(offers[-1], children)))
        is_root = links[..., 3] == torch.arange(links.shape[1], device=links.device)
        nodes, roots = layers[-1], row[:, :-1][is_root]
        summed = torch.zeros_like(nodes).index_add_(0, root, nodes * (children[:, :1] == 0))
        parts = (nodes, pool_trees(nodes, root), summed, *offers)
        trees = self._trees(*(part.index_select(0, roots) for part in parts))
        return trees, self._query(layers[0], row, state["graph"].float()), is_root

    @property
    def _convolutions(self) -> Iterable[TreeConvolution]:
        return cast(Iterable[TreeConvolution], self.convolutions)

    def _rate(self, state: State, which: Tensor, action: Tensor) -> Valuation:
        """Value C candidates in one pass, given each one's state [C] and place there [C]."""
        trees, query, is_root = self.encode(state)
        row = is_root.flatten().cumsum(0).view_as(is_root) - 1
        owner = is_root.nonzero(as_tuple=True)[0]
        summaries = trees.summary.new_zeros(query.shape).index_add_(0, owner, trees.summary)
        context = self.context(torch.cat([summaries / TYPICAL_COUNT, query], 1))  # [B, H]
        place = which * state["moves"].shape[1] + action
        moves, numbers = (state[k].flatten(0, 1).index_select(0, place) for k in _OF_MOVES)
        # A finished plan has no candidate. Its padding may name any row.
        sides = row[which[:, None], moves[:, :2].long()].clamp_(min=0)
        *below, now, later = gather_offers(trees.offers, sides).split(len(self.timed), 1)
        nodes = self._embedded(numbers, moves[:, 2].long(), state["timed"][which])
        for convolution, from_children in zip(self._convolutions, below, strict=True):
            nodes = convolution(nodes, from_children)
        join = self.join(nodes).add_(now).relu_()
        ahead = self.ahead(join).add_(later).add_(context.index_select(0, which)).relu_()
        reward = -F.softplus(self.cost_now(join)[:, 0])
        goes_on = is_root.sum(1)[which] > 2
        return Valuation(reward - F.softplus(self.cost_later(ahead)[:, 0]) * goes_on, reward)

    def _embedded(self, numbers: Tensor, kind: Tensor, timed: Tensor) -> Tensor:
        weight = self.embed.weight[:, : numbers.shape[1]]  # a join's features come first
        known = torch.addr(self.kinds(kind), timed, self.timed)
        return torch.addmm(known, numbers.float(), weight.T)

    def _trees(self, top: Tensor, pooled: Tensor, summed: Tensor, *offers: Tensor) -> TreeEncodings:
        summary = self.summary(torch.cat([top, pooled, summed / TYPICAL_COUNT], 1)).relu_()
        to_heads = self.as_input(summary).unflatten(1, (2, -1))
        return TreeEncodings(pooled, summed, summary, torch.cat([*offers, to_heads], 2))

    def _query(self, nodes: Tensor, row: Tensor, graph: Tensor) -> Tensor:  # [B, H]
        """One round of messages over the join graph, summed over the relations."""
        is_relation = graph.diagonal(dim1=1, dim2=2) > 0  # [B, N]
        relations = F.embedding(row[:, : graph.shape[1]] * is_relation, nodes)  # [B, N, H]
        messages = (graph / graph.sum(2, keepdim=True).clamp(min=1)) @ relations
        encoded = (self.own(relations) + self.neighbours(messages)).relu_()
        return (is_relation[:, None].to(encoded.dtype) @ encoded)[:, 0] / TYPICAL_COUNT
