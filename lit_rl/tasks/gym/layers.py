"""What a wrapper can change, as far as its class tells. One that does not tell may change all."""

from gymnasium import ActionWrapper, ObservationWrapper, RewardWrapper, wrappers

_ONLOOKERS = (
    wrappers.HumanRendering,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
)
_WITH_MEMORY = (
    wrappers.DelayObservation,
    wrappers.FrameStackObservation,
    wrappers.StickyAction,
    wrappers.TimeAwareObservation,
)


def is_time_limit(kind: type) -> bool:
    """Whether all that it does is to truncate episodes."""
    return _acts_as(kind, wrappers.TimeLimit)


def keeps_rewards(kind: type) -> bool:
    """Whether each of its steps is one of the environment beneath, and has that one's reward."""
    others = ObservationWrapper, ActionWrapper, wrappers.TimeLimit
    return _acts_as(kind, *others, *_WITH_MEMORY, *_ONLOOKERS)


def keeps_observations_and_actions(kind: type) -> bool:
    """Whether an agent acts alike with it and without."""
    return _acts_as(kind, RewardWrapper, wrappers.TimeLimit, *_ONLOOKERS)


def _acts_as(kind: type, *bases: type) -> bool:
    """A subclass with a `step` or `reset` of its own may do anything."""
    return any(
        issubclass(kind, base)
        and all(getattr(kind, name) is getattr(base, name) for name in ("step", "reset"))
        for base in bases
    )
