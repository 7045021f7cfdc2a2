"""The policy in torch: one network for each component."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, cast

import torch
from tensordict import TensorDict
from tensordict.nn import InteractionType
from tensordict.nn.probabilistic import interaction_type
from torch import Tensor, nn

from lit_rl.errors import require, require_positive
from lit_rl.policies.base import Level, Likelihood, StochasticPolicy
from lit_rl.tasks.cutsel.runtime.chooser import PRIOR_WIDTH
from lit_rl.tasks.cutsel.runtime.component import Spec, build, specs_of
from lit_rl.tasks.cutsel.runtime.export import SHIPPED, read_export
from lit_rl.tasks.cutsel.runtime.layers import beneath
from lit_rl.tasks.cutsel.training.heads import Heads
from lit_rl.tasks.cutsel.training.network import Network
from lit_rl.utils.imports import import_class
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)


class CutPolicy(StochasticPolicy):
    """Answers the questions of a list of components.

    Args:
        high_level: `solver` serves `task.components`. Each other value is the list `[cuts]`, and
            changes no parameter: `schedule` may switch separation off, leave rounds to SCIP, keep
            a share, or stop, as `cuts` does under `solver`. `share` is the paper's: a share for
            each round. `none` leaves the pointer alone.
        share: With no high level, the share of cuts to keep; null lets an end token decide.
        width: The width of the networks.
        glimpses: The pointer's attention passes before it points.
        tanh_clip: The bound on the pointer's logits.
        efficacy_prior: How strongly the untrained pointer follows efficacy; 0 is the paper's.
        beam: The pointer's beam width when deployed; 1 is greedy. Training always samples.
        spaces: `task.spaces()`, which `solver` needs: each component's spec. `fit` fills it in.
        pretrained: Whether `solver` starts from the shipped policy.
    """

    def __init__(
        self,
        high_level: Literal["solver", "schedule", "share", "none"] = "schedule",
        *,
        share: float | None = 0.2,
        width: int = 32,
        glimpses: int = 1,
        tanh_clip: float = 5.0,
        efficacy_prior: float = 4.0,
        beam: int = 1,
        spaces: dict[str, Any] | None = None,
        pretrained: bool = True,
    ) -> None:
        is_listed = high_level == "solver"
        require(spaces or not is_listed, "CutPolicy('solver') needs spaces=task.spaces()")
        super().__init__(
            high_level=high_level,
            share=share,
            width=width,
            glimpses=glimpses,
            tanh_clip=tanh_clip,
            efficacy_prior=efficacy_prior,
            beam=beam,
            **({"spaces": spaces, "pretrained": pretrained} if is_listed else {}),
        )
        require_positive("model.policy", share=share, width=width, tanh_clip=tanh_clip, beam=beam)
        require(share is None or share <= 1, f"model.policy.share must be at most 1, not {share}")
        self.networks = _networks(specs := specs_of(self.init_args), self.init_args)
        for name, network in self.networks.items():
            self.add_module(name, network)
        components, networks = build(specs), self.networks.values()
        self.in_keys = list({key: None for one in components for key in one.observations()})
        self.out_keys = [key for one in components for key in one.actions()]
        self.out_keys += [key for one in networks for key in one.extra_keys]
        self.summary_size = sum(
            {k: n for o in networks for k, n in o.summary_sizes.items()}.values()
        )
        if is_listed and pretrained:
            export, arrays = read_export(SHIPPED)
            weights = {name: torch.from_numpy(array) for name, array in arrays.items()}
            for own, shipped in self._beside(export.components, {"width": PRIOR_WIDTH}, weights):
                own.adopt(shipped)
                self.is_pretrained = True

    def start_from(self, init_args: dict[str, Any], weights: dict[str, Tensor]) -> None:
        """The lists of components may differ, and so may their choices."""
        specs = specs_of(init_args)
        require(
            specs.keys() & self.networks.keys(),
            f"--init_from: that run trained {' and '.join(specs)}, and this one trains "
            f"{' and '.join(self.networks)}: use its overlay, or add to task.components",
        )
        for own, trained in self._beside(specs, init_args, weights):
            own.take_over(trained)
        if unused := [name for name in specs if name not in self.networks]:
            log.warning(f"Warning: this run does not train that run's {' and '.join(unused)}.")

    def start_as_stock(self, groups: list[str]) -> None:
        """Let these groups of settings start at SCIP's defaults, and not as shipped."""
        cast(Heads, self.networks["settings"]).favour_stock(groups)

    @torch.no_grad()
    def forward(self, step: TensorDict) -> TensorDict:
        """Answer the solver's question."""
        explore = interaction_type() == InteractionType.RANDOM
        for network in self.networks.values():
            step.update(network.act(step, explore))
        return step

    def levels(self) -> dict[Level, nn.Module]:
        levels: dict[Level, list[nn.Module]] = {}
        for network in self.networks.values():
            for level, module in network.levels().items():
                levels.setdefault(level, []).append(module)
        return {level: nn.ModuleList(modules) for level, modules in levels.items()}

    def likelihood(self, batch: TensorDict, level: Level, wanted: Tensor) -> Likelihood:
        networks = (one for one in self.networks.values() if level in one.levels())
        parts = zip(*(one.likelihood(batch, level, wanted) for one in networks), strict=True)
        log_prob, entropy, acted = map(torch.stack, parts)  # [networks, S] each
        return Likelihood(log_prob.sum(0), entropy.sum(0), acted.any(0))

    def summarise(self, batch: TensorDict) -> Tensor:
        parts = {k: v for one in self.networks.values() for k, v in one.summary(batch).items()}
        return torch.cat(list(parts.values()), 1)

    def observe(self, batch: TensorDict) -> None:
        for network in self.networks.values():
            network.observe(batch)

    def _beside(
        self, specs: Mapping[str, Spec], options: Mapping[str, Any], weights: dict[str, Tensor]
    ) -> Iterator[tuple[Network, Network]]:
        """Pair our networks with another policy's, for the components that both have."""
        shared = {name: spec for name, spec in specs.items() if name in self.networks}
        for name, network in _networks(shared, options).items():
            network.load_state_dict(beneath(weights, name))
            yield self.networks[name], network


def _networks(specs: Mapping[str, Spec], options: Mapping[str, Any]) -> dict[str, Network]:
    return {
        one.name: import_class(one.network, Network, one.name)(one, options) for one in build(specs)
    }
