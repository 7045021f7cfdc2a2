"""The Gymnasium task."""

from contextlib import ExitStack, closing
from dataclasses import KW_ONLY, asdict, dataclass, field
from functools import cached_property, partial
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gymnasium import Space

from lit_rl import checkpoint
from lit_rl.checkpoint import SavedPolicy
from lit_rl.collectors.streams import StreamTask, VectorStream
from lit_rl.errors import InputError, WorkerError, require, require_positive
from lit_rl.evaluation.hooks import Batched, Recording, Solvable
from lit_rl.task import Case, Contender, Measure, Row, Split, require_resumable
from lit_rl.tasks.gym import playing
from lit_rl.tasks.gym.agent import TASK_CLASS, Agent
from lit_rl.tasks.gym.baselines import Controller, RandomAgent, is_function
from lit_rl.tasks.gym.codec import Codec, MaskSource
from lit_rl.tasks.gym.recipe import Recipe, Wrapper
from lit_rl.tasks.gym.wrappers import Checked
from lit_rl.utils.logs import get_logger
from lit_rl.utils.specs import Field

if TYPE_CHECKING:
    from torchrl.envs import EnvBase

log = get_logger(__name__)
RANDOM = "random"
_MOST_CASES = 100_000  # in a split, so that all seeds stay below those of training
_MOST_SPLIT_SEED = 5000


@dataclass(eq=False)
class Gym(StreamTask, Batched, Recording, Solvable):
    """Learn to play a Gymnasium environment.

    Args:
        env_id: A registered id, or `module:Id` for one that your module registers.
        env_kwargs: Arguments of the environment; for Atari, of ale-py's `AtariVectorEnv`.
        wrappers: Each is `module.Class`, or `{module.Class: {its: arguments}}`. Innermost first.
        max_episode_steps: Truncates episodes everywhere; null is the registered limit.
        action_mask: Where legal actions are marked. `auto` is the observation if it has the key,
            and never `info`; null ignores masks.
        action_mask_key: The mask's name there.
        envs_per_worker: Environments that a worker steps together, in evaluation at most.
        clip_rewards: Clip to -1 and 1 in training; null does so for Atari alone.
        end_on_life_loss: In Atari training, a lost life ends the return.
        baseline: `random`, another run, or `module:function`: your own controller, which takes an
            observation and returns an action.
        split_seed: Picks the reset seeds of validation and test. `seed_everything` does not.
        validation_cases: Episodes that score a checkpoint.
        test_cases: Episodes of the test.
        max_evaluation_steps: Caps those episodes, even if the environment never ends them.
    """

    env_id: str = "CartPole-v1"
    _: KW_ONLY
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: list[Wrapper] = field(default_factory=list)
    max_episode_steps: int | None = None
    action_mask: MaskSource | None = "auto"
    action_mask_key: str = "action_mask"
    envs_per_worker: int = 16
    clip_rewards: bool | None = None
    end_on_life_loss: bool = True
    baseline: str = RANDOM
    split_seed: int = 0
    validation_cases: int = 32
    test_cases: int = 100
    max_evaluation_steps: int = 27_000

    def __post_init__(self) -> None:
        sizes = [n for n in Gym.__dataclass_fields__ if n.endswith(("_cases", "_steps", "_worker"))]
        require_positive("task", **{name: vars(self)[name] for name in sizes})
        require(
            max(self.validation_cases, self.test_cases) <= _MOST_CASES,
            f"task.validation_cases and test_cases must be at most {_MOST_CASES:,}",
        )
        require(
            0 <= self.split_seed <= _MOST_SPLIT_SEED,
            f"task.split_seed must be 0 to {_MOST_SPLIT_SEED}, not {self.split_seed}",
        )
        self.columns = ("return", "length")
        self._recipe = Recipe(self.env_id, self.env_kwargs, self.wrappers, self.max_episode_steps)

    @staticmethod
    def imports(options: dict[str, Any]) -> list[str]:
        names = Recipe(options.get("env_id", ""), {}, options.get("wrappers", []), None).imports()
        baseline = options.get("baseline", RANDOM)
        return [*names, baseline] if is_function(baseline) else names

    def prepare(self) -> None:
        now = self.state_dict()
        if self._purpose is not None:
            self._require_same_spaces(self._earlier, "the checkpoint")
        if self._purpose == "resume":
            require_resumable(now, self._earlier, "recipe", "split", "scoring")
        self.baselines()
        if is_function(self.baseline):  # or a wrong one would show only at the first validation
            with closing(self._recipe.checked(self._codec.info_key)) as env:
                playing.play([env], [0], Controller(self.baseline, self._codec), 1)

    def cases(self, split: Split) -> list[Case]:
        if split == "train":
            return []  # its episodes go on from seeds that no case has
        first = (2 * self.split_seed + (split == "test")) * _MOST_CASES
        count = self.test_cases if split == "test" else self.validation_cases
        return [Case(f"seed-{seed}", seed) for seed in range(first, first + count)]

    def spaces(self) -> dict[str, Any]:
        return {"observations": self._codec.parts, **self._codec.action_spaces()}

    def stream(self) -> VectorStream:
        fields = self._codec.fields()
        if not self._recipe.is_atari:
            return VectorStream(self.envs_per_worker, fields)
        stack, *frame = fields["observation"].shape
        return VectorStream(
            self.envs_per_worker, {"observation": Field(tuple(frame), "uint8")}, stack
        )

    def make_env(self) -> "EnvBase":
        from lit_rl.tasks.gym.env import GymStreams  # brings in TorchRL

        is_atari = self._recipe.is_atari
        clips = is_atari if self.clip_rewards is None else self.clip_rewards
        lives = is_atari and self.end_on_life_loss
        return GymStreams(self._recipe, self._codec, self.envs_per_worker, clips, lives)

    def objective(self) -> Measure:
        return Measure("return", "return", "difference", higher_is_better=True)

    def goal(self) -> float | None:
        spec = self._recipe.spec()
        is_cut_short = self.max_evaluation_steps < (spec.max_episode_steps or 0)
        # The registered threshold says nothing of an environment that has been changed.
        is_changed = self.env_kwargs or self.wrappers or self.max_episode_steps or is_cut_short
        return None if is_changed else spec.reward_threshold

    def baselines(self) -> list[Contender]:
        return [self._contender(self.baseline, "other_run")]

    def named_baselines(self, names: list[str]) -> list[Contender]:
        sources = [one for n in names for one in ([self.baseline, RANDOM] if n == "all" else [n])]
        return [self._contender(source, source) for source in dict.fromkeys(sources)]

    def score(self, contender: Contender, case: Case) -> Row:
        return self.score_batch(contender, [case])[0]

    def batch_size(self, contender: Contender) -> int:
        # Only a network gains by it, and a subclass's own `score` must be called.
        if not isinstance(contender.recipe, SavedPolicy) or type(self).score is not Gym.score:
            return 1
        return self.envs_per_worker

    def score_batch(self, contender: Contender, cases: list[Case]) -> list[Row]:
        with ExitStack() as stack:
            make = partial(self._recipe.checked, self._codec.info_key)
            envs = [stack.enter_context(closing(make())) for _ in cases]
            agent, seeds = self._agent(contender, cases[0]), [case.seed for case in cases]
            return playing.play(envs, seeds, agent, self.max_evaluation_steps)

    def record(self, contender: Contender, case: Case, path: Path) -> None:
        with closing(self._recipe.checked(self._codec.info_key, "rgb_array")) as env:
            agent = self._agent(contender, case)
            playing.record(env, agent, case.seed, self.max_evaluation_steps, path)

    def conclude(self, folder: Path, summary: dict[str, Any]) -> list[str]:
        goal, mean = self.goal(), next(iter(summary["policies"].values()))["mean"]
        if goal is None or mean is None:
            return summary["verdict"]
        side = "reaches" if mean >= goal else "is short of"
        note = f"Its mean return of {mean:.4g} {side} the environment's threshold of {goal:g}."
        return [*summary["verdict"], note]

    def versions(self) -> dict[str, str]:
        names = ["gymnasium", "ale-py"] if self._recipe.is_atari else ["gymnasium"]
        return {name: metadata.version(name) for name in names}

    def portable_options(self) -> dict[str, Any]:
        if self.baseline == RANDOM or is_function(self.baseline):
            return {}
        return {"baseline": str(Path(self.baseline).expanduser().absolute())}

    def state_dict(self) -> dict[str, Any]:
        controller = {"baseline": self.baseline} if is_function(self.baseline) else {}
        return {
            "recipe": asdict(self._recipe.without_threads()),
            "codec": asdict(self._codec),
            "split": {"seed": self.split_seed, "validation": self.validation_cases},
            "scoring": self.portable_options() | controller | {"steps": self.max_evaluation_steps},
        }

    @cached_property
    def _codec(self) -> Codec:
        with closing(self._recipe.single()) as env:
            try:
                observations = getattr(env, "observation_space", None)
                actions = getattr(env, "action_space", None)
                if not (isinstance(observations, Space) and isinstance(actions, Space)):
                    raise InputError("it needs a Gymnasium observation_space and action_space")
                codec = Codec.of(observations, actions, self.action_mask, self.action_mask_key)
                bare = getattr(env.unwrapped.observation_space, "spaces", ())
                require(
                    codec.mask_source or not self.action_mask or self.action_mask_key not in bare,
                    "its wrappers hide the action mask, or that is not one array; "
                    "to go without, set task.action_mask=null",
                )
                if (
                    self.action_mask
                    and not codec.mask_source
                    and env.has_wrapper_attr("action_masks")
                ):
                    log.info(
                        "The environment's action_masks() is not used. To mask actions, return "
                        "them as info['action_mask'], and set task.action_mask=info."
                    )
                codec.encode_one(*Checked(env, self.env_id, codec.info_key).reset(seed=0))
            except (InputError, WorkerError) as error:
                cause = str(error).removeprefix(f"{self.env_id}: ")
                raise InputError(f"task.env_id {self.env_id}: {cause}") from None
        return codec

    def _agent(self, contender: Contender, case: Case) -> playing.Player:
        if contender.recipe is None:
            return RandomAgent(self._codec, case.seed)
        if isinstance(contender.recipe, str):
            return Controller(contender.recipe, self._codec)
        return Agent(contender.recipe, self._codec, self._recipe)

    def _contender(self, source: str, name: str) -> Contender:
        if source == RANDOM:
            return Contender(RANDOM, "a random policy", None, RANDOM)
        if is_function(source):
            Controller(source, self._codec)  # so that a wrong name is refused now
            return Contender(source, f"the controller {source}", source, source)
        try:
            content = checkpoint.read(source, TASK_CLASS)
        except InputError as error:
            raise InputError(
                f"a baseline is `{RANDOM}`, module:function or another run: {error}"
            ) from None
        self._require_same_spaces(content["lit_rl"]["task"]["state"], source)
        saved = SavedPolicy.from_checkpoint(content, source, self.trust)
        return Contender(name, f"the run {source}", saved, saved.contender().key)

    def _require_same_spaces(self, state: dict[str, Any], origin: str) -> None:
        def outline(codec: Codec) -> Any:
            kinds = [(part["kind"], part.get("sizes")) for part in codec.parts.values()]
            return codec.fields(), kinds, codec.action_sizes, codec.action_bounds

        require(
            outline(Codec(**state["codec"])) == outline(self._codec),
            f"{origin} was trained on {state['recipe']['env_id']}, with other observations, "
            f"actions or masks than this {self.env_id} has",
        )
