"""Turning checkpoints and selectors of format 1, from releases 0.1 and 0.2, into format 2.

Format 1 gained keys over time, so a step adds only what is missing. The steps work on plain
dictionaries and import no task: they describe old files, and must not change with the code.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4
from zipfile import BadZipFile

import numpy as np

Values = dict[str, Any]
_UNREADABLE = OSError, EOFError, ValueError, LookupError, TypeError, BadZipFile


def to_format_2(checkpoint: Values, path: Path) -> None:
    """Change it in place. `path` is where it lies, since some results were only kept beside it."""
    header = checkpoint["lit_rl"]
    folder = path.parent.parent if path.parent.name == "checkpoints" else path.parent
    _header(header)
    if header["test"] is None and path.parts[-2:] == ("checkpoints", "best.ckpt"):
        header["test"] = _test_in_summary(folder / "summary.json")
    # By its keys, since release 0.1 did not record the bases of a user's subclass.
    state = header["task"]["state"]
    if state.keys() >= {"settings_file", "calibration"}:
        _cut_selection(state)
        _take_from_selector(state["selection"], checkpoint["state_dict"], folder / "selector.npz")
        _components(checkpoint)
    elif state.keys() >= {"schema", "survey"}:
        _join_ordering(state)
    elif state.keys() >= {"recipe", "codec"}:
        _gym(state)
    header["format"] = 2


def selector_to_format_2(header: Values, weights: Values) -> Values:
    """Change the header of a `selector.npz` in place, and return its weights by their new names."""
    given = _cut_policy_arguments(header.pop("init_args")) | {"rounds": header.pop("rounds")}
    specs = given["spaces"] if given["high_level"] == "solver" else {"cuts": {"stop": None}}
    for option in "rounds", "high_level", "share", "glimpses", "tanh_clip", "beam":
        specs["cuts"][option] = given[option]
    header["components"] = specs
    return {_cut_weight_name(name): array for name, array in weights.items()}


def _fill(values: Values, **missing: Any) -> None:
    values.update(missing | values)


def _header(header: Values) -> None:
    _fill(header, pretrained=False, test=None)
    _fill(header["task"], bases=[])
    if header["validation"] is not None:
        _fill(header["validation"], left_out=0, repeats=0, episodes=[])
    for point in header["curve"]:
        _fill(point, env_steps=None)


def _test_in_summary(path: Path) -> Values | None:
    """Release 0.1 kept the outcome of the test in the summary alone."""
    with suppress(*_UNREADABLE):
        summary = json.loads(path.read_bytes())
        first, measure = summary["comparisons"][0], summary["measure"]
        return {
            **{key: first[key] for key in ("outcome", "estimate", "low", "high", "cases")},
            "baseline": summary["policies"][first["baseline"]]["label"],
            "measure": f"{measure['label']} {measure['scale']}",
            "fault": summary.get("faults", {}).get(first["policy"]),
        }
    return None


def _cut_selection(state: Values) -> None:
    _fill(state, rivals={}, groups=[{}, []])
    if "selection" not in state:
        state["selection"] = _first_race(state["calibration"].pop("best_fixed"))
    selection = state["selection"]
    _fill(selection, parameters={}, rule=None, supported=None, worth={}, faults={}, losses={})
    _fill(selection, is_raced=selection["supported"] is not None, key="", tests={})
    # Release 0.2 kept the name of a choice as YAML had read it.
    switches = {False: "off", True: "on"}
    state["groups"][0] = {
        group: {switches[n] if isinstance(n, bool) else str(n): one for n, one in choices.items()}
        for group, choices in state["groups"][0].items()
    }


def _first_race(winner: str) -> Values:
    """Release 0.1 raced before training, rules together with parameters, and kept one name."""
    if winner == "no_cuts":
        label, rounds = "separation off", 0
    elif winner.startswith("root_rounds_"):
        rounds = int(winner.removeprefix("root_rounds_"))
        label = f"{rounds} round{'s' * (rounds > 1)} at the root only"
    else:
        return {"label": "no change", "rule": winner, "is_raced": True}
    parameters = {"separating/maxroundsroot": rounds, "separating/maxrounds": 0}
    return {"label": label, "parameters": parameters, "is_raced": True}


def _take_from_selector(selection: Values, weights: Values, path: Path) -> None:
    """Release 0.2 kept the tests in `selector.npz` alone, and the race in `best.ckpt` alone."""
    with suppress(*_UNREADABLE), np.load(path, allow_pickle=False) as file:
        export = json.loads(file["header"].item())
        names = set(file) - {"header"}
        if names and all(np.array_equal(file[n], weights[f"policy.{n}"]) for n in names):
            selection["tests"] |= export["tests"]
            if not selection["is_raced"]:
                selection["supported"], selection["parameters"] = (
                    export["supported"],
                    export["best"],
                )
                if export["best"]:
                    selection.update(label="the one in best.set", is_raced=True)


def _components(checkpoint: Values) -> None:
    """Part a `CutPolicy` into components. The order of its weights, and so the optimisers, stay."""
    policy, state = checkpoint["lit_rl"]["policy"], checkpoint["lit_rl"]["task"]["state"]
    if policy["class_path"].startswith("lit_rl."):
        policy["class_path"] = "lit_rl.tasks.cutsel.training.policy.CutPolicy"
    policy["init_args"] = state["policy"] = _cut_policy_arguments(policy["init_args"])
    state.pop("table", None)
    weights = checkpoint["state_dict"]
    for name in [name for name in weights if name.startswith("policy.")]:
        weights[f"policy.{_cut_weight_name(name.removeprefix('policy.'))}"] = weights.pop(name)
    names = {"the escalation": "escalation", "the cut decisions": "cuts"}
    worth = state["selection"]["worth"].items()
    state["selection"]["worth"] = {names.get(p, f"settings: {p}"): one for p, one in worth}
    for batches in checkpoint.get("waiting_batches", {}).values():
        for steps in (batch["steps"] for batch in batches if "tree" in batch["steps"]):
            _part_steps(steps)


def _cut_policy_arguments(init_args: Values) -> Values:
    """Replace a table of settings by the components that it stood for."""
    if init_args["high_level"] != "solver":
        return init_args
    groups, stop = init_args["spaces"]["groups"], init_args["spaces"]["stop"]
    restart = any("presolving/maxrestarts" in c for one in groups.values() for c in one.values())
    spaces = {"cuts": {"stop": stop}, "settings": {"groups": groups}}
    return init_args | {"spaces": spaces | {"escalation": {"restart": restart}}}


def _cut_weight_name(name: str) -> str:
    """Put a `CutPolicy`'s weight beneath its component."""
    if name.startswith(("pointer.", "planner.", "context_normaliser.", "cut_normaliser.")):
        return f"cuts.{name}"
    return name.removeprefix("tuner.")


def _part_steps(steps: Values) -> None:
    """Give each component its own keys, in a batch that has not been learned from yet."""
    question, tree = steps["question"], steps.pop("tree")  # [S], [S, 11]
    is_open, bias = tree[:, -3:] > 0, tree.new_zeros(len(tree), 3, 2)
    bias[..., 1] = (0.8 * tree[:, :1]).where(is_open, -1e9)
    steps.update(
        question=question * (question < 4),
        settings_asks=question == 4,
        settings_features=tree[:, :0],
        settings_bias=steps.pop("savings") * 0,
        settings_choices=steps.pop("choices"),
        escalation_asks=question == 5,
        escalation_features=tree,
        escalation_bias=bias,
        escalation_choices=steps.pop("moves") * is_open,
    )


def _join_ordering(state: Values) -> None:
    _fill(state, only_templates=None, lineage=uuid4().hex, log_records=None, empty=[])
    _fill(state["survey"], prepared_settings={})


def _gym(state: Values) -> None:
    # None is unknown: to tell which wrappers change anything, they must be imported.
    recipe = state["recipe"]
    is_bare = not recipe["wrappers"] and ":" in recipe["env_id"]
    _fill(state, preprocessing=[] if is_bare else None)
