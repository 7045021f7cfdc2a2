import copy
import re
from pathlib import Path

import pytest
import yaml

DEEP = "[" * 50_000


def printed(cli, *words):
    return yaml.safe_load(cli("fit", *words, "--print_config"))


def test_a_null_changes_its_own_key_alone_and_in_its_turn(cli):
    flags = ["--task.env_kwargs={a: 1, b: 2}", "--task.env_kwargs.b=null", "--stop.times=7"]
    flags += ["--stop.threshold=3", "--stop.threshold", "null", "--model.final_lr=None"]
    flags += ["--data.max_frames=null", "--data.max_frames=5000"]
    flags += ["--data.sampler.beta_frames=9", "--data.init_args.sampler.init_args.beta_frames=~"]
    flags += ["--trainer.logger=CSVLogger", "--trainer.logger.save_dir=logs"]
    values = printed(cli, "--config=cartpole", *flags, "--trainer.logger.name=null")
    task, model, data, stop = (
        values[key]["init_args"] for key in ("task", "model", "data", "stop")
    )
    assert task["env_kwargs"] == {"a": 1, "b": None} and task["envs_per_worker"] == 32
    assert (stop["threshold"], stop["times"]) == (None, 7)
    assert (model["final_lr"], model["lr"], data["max_frames"]) == (None, 0.005, 5000)
    assert data["sampler"]["init_args"]["beta_frames"] is None
    assert data["sampler"]["class_path"].endswith("PrioritisedSampler")
    logger = values["trainer"]["logger"]["init_args"]
    assert (logger["name"], logger["save_dir"]) == (None, "logs")


def test_a_null_can_be_all_that_a_section_is_given(cli):
    values = printed(cli, "--config=cutsel", "--stop.threshold=null", "--task.settings=null")
    assert values["stop"]["init_args"]["threshold"] is None
    assert values["task"]["init_args"]["settings"] is None


def test_a_null_reaches_a_dataclass_and_a_file_can_hold_a_list(cli):
    Path("mine.yaml").write_text("- class_path: lightning.pytorch.callbacks.ModelSummary")
    flags = (
        "--task.csv.date_order=dmy",
        "--task.csv.delimiter=null",
        "--trainer.callbacks=mine.yaml",
    )
    values = printed(cli, "--config=joinorder", *flags)
    csv = values["task"]["init_args"]["csv"]
    assert (csv["date_order"], csv["delimiter"]) == ("dmy", None)
    assert values["trainer"]["callbacks"][0]["class_path"].endswith("ModelSummary")


@pytest.mark.parametrize("text", ["NULL", "None", "#N/A", r"\N", ""])
def test_text_that_yaml_would_take_for_null_stays_as_typed_and_saved(text, cli):
    flags = f"--task.csv.null_text={text}", "--task.csv.header=null", "--print_config"
    Path("saved.yaml").write_text(cli("fit", "--config=joinorder", *flags))
    csv = printed(cli, "--config=saved.yaml")["task"]["init_args"]["csv"]
    assert (csv["null_text"], csv["header"], csv["decimal"]) == (text, None, ".")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--model.lr=fast", "model.lr must be float, not fast$"),
        ("--model.loss=abs", "model.loss must be .*huber.*, not abs$"),
        ("--model.lr=null", "model.lr needs a value"),
        ("--model.policy.widht=null", r"model.policy.widht: no such key"),
        ("--model.policy=nowhere.Net", "model.policy: No module named 'nowhere'"),
        ("--data.sampler=lit_rl.algorithms.DQN", "data.sampler: .* a subclass of UniformSampler"),
        ("--stop.time=2", r"stop.time: no such key; did you mean times\?"),
        ("--trainr.devices=2", r"trainr: no such key; did you mean trainer\?"),
        ("--config=second.yaml", "second.yaml: trainer.max_steps must be int"),
        ("--data=data.yaml", r"data.yaml: data.workres: no such key; did you mean workers\?"),
        ("--model.policy=deep.yaml", "deep.yaml: model.policy: a config is nested at most 32 deep"),
        ("--task.env_kwargs=deep.yaml", "deep.yaml: task.env_kwargs must be dict"),
        ("--config=third.yaml", r"third.yaml: trainer.max_step: no such key; did you mean max_st"),
        ("--model=broken.Net", "model: cannot import its class: ZeroDivisionError"),
        ("--task=raising.T", r"task: cannot import its class: ValueError\('boom'\)"),
        ("--data=open.yaml", "open.yaml: data: line 2: did not find expected node content"),
        ("--model.policy.widths=[a]", r"model.policy.widths must be tuple\[int, ...\]: a does not"),
        ("--model.policy.widths=[1,null]", r"model.policy.widths must be .*: null does not fit"),
        ("--trainer.devices=null", "trainer: `devices` .* should be an int"),
        ("--trainer=3", "trainer: Unable to load"),
        ("--config=quoted.yaml", "quoted.yaml: a config is nested at most 32 deep"),
    ],
)
def test_the_file_or_flag_at_fault_is_named_in_one_line(flag, message, cli):
    Path("first.yaml").write_text("trainer: {max_steps: 3}")
    Path("second.yaml").write_text("trainer: {max_steps: many}")
    Path("third.yaml").write_text("trainer: {max_step: 3}")
    Path("broken.py").write_text("1 / 0")
    Path("raising.py").write_text("raise ValueError('boom')")
    Path("open.yaml").write_text("class_path: [\n")
    Path("data.yaml").write_text("init_args: {workres: 1}")
    Path("deep.yaml").write_text(DEEP)
    Path("quoted.yaml").write_text(f"task: {{init_args: {{env_kwargs: '{DEEP}'}}}}")
    error = cli("fit", "--config=cartpole", "-c", "first.yaml", flag, expect=2)
    assert re.match(f"error: {message}", error) and error.count("\n") == 1


@pytest.mark.parametrize("overlay", ["atari_gpu", "cartpole_async", "cutsel_critic"])
def test_an_overlay_alone_is_told_what_it_lacks(overlay, cli):
    error = cli("fit", "--print_config", f"--config={overlay}", expect=2)
    assert re.search(rf"{overlay}.yaml: \w+ has no class_path", error)


@pytest.mark.parametrize("form", ["file", "flag"])
def test_a_key_that_yaml_would_take_for_a_switch_stays_a_name(form, cli):
    choices = "{off: {lp/pricing: d}, no: {lp/pricing: q}, On: {lp/presolving: off}}"
    Path("mine.yaml").write_text(f"task: {{init_args: {{groups: {{né: {choices}}}}}}}")
    word = "--config=mine.yaml" if form == "file" else f"--task.groups={{né: {choices}}}"
    assert printed(cli, "--config=cutsel", word)["task"]["init_args"]["groups"]["né"] == {
        "off": {"lp/pricing": "d"},
        "no": {"lp/pricing": "q"},
        "On": {"lp/presolving": False},
    }


def test_a_long_list_is_not_copied_for_each_item_and_its_saved_config_loads(cli, monkeypatch):
    copied, copy_list = [], copy._deepcopy_dispatch[list]

    def counting(items, *args):
        copied.append(len(items))
        return copy_list(items, *args)

    monkeypatch.setitem(copy._deepcopy_dispatch, list, counting)
    seeds = list(range(2000))
    saved = cli("fit", "--config=cutsel", f"--task.scip_seeds={seeds}", "--print_config")
    Path("saved.yaml").write_text(saved)
    assert printed(cli, "--config=saved.yaml")["task"]["init_args"]["scip_seeds"] == seeds
    assert sum(copied) < 50 * len(seeds)
