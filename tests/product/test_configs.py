import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from jsonargparse import ArgumentParser

from lit_rl import checkpoint
from lit_rl.commands.parsing.configs import MOST_BYTES
from lit_rl.configs import packaged
from tests.compatibility.surface import configurable

TEXT = "# Größe: None\nmodel:\n  init_args:\n    lr: 3e-4\ntrainer:\n  default_root_dir: ~/é runs\n"
# The others run in the tests of their systems.
ON_THE_CPU = {
    "atari_gpu": "--task.envs_per_worker=2 --task.env_kwargs={} --data.warmup_frames=50 "
    "--data.capacity=500 --task.max_evaluation_steps=3",
    "gongzhu_gpu": "--task.envs_per_worker=1 --task.validation_layouts=1 --task.layouts=1 "
    "--task.opponents=[rules] --data.batch_size=8 --model.policy.blocks=1",
}


@pytest.mark.parametrize(
    "overlay", ["atari_gpu", pytest.param("gongzhu_gpu", marks=pytest.mark.slow)]
)
def test_a_gpu_overlay_trains_at_a_size_that_a_cpu_can_take(overlay, cli):
    system, flags = overlay.removesuffix("_gpu"), ON_THE_CPU[overlay].split()
    flags += ["--trainer.accelerator=cpu", "--data.devices=[cpu]", "--data.workers=0"]
    flags += ["--benchmark.workers=1"]
    flags += ["--task.validation_cases=1", "--task.test_cases=1", "--trainer.max_steps=2"]
    cli("fit", f"--config={system}", f"--config={overlay}", *flags)
    assert checkpoint.read(f"runs/{system}/version_0")["global_step"] == 2


@pytest.mark.parametrize("kind", configurable(), ids=lambda kind: kind.__name__)
def test_every_key_has_help(kind):
    parser = ArgumentParser()
    parser.add_class_arguments(kind, "section")
    keys = [action for action in parser._actions if action.dest.startswith("section.")]
    assert keys and not [action.dest for action in keys if len(action.help or "") < 8]


def test_a_bare_help_flag_describes_the_configs_class(cli):
    assert "--task.instances" in cli("fit", "--config=cutsel", "--task.help")
    assert "--data.capacity" in cli("fit", "--data.help", "--config=atari", "--config=atari_gpu")
    assert "--config cutsel --task.help" in cli("fit", "--task.help", expect=2)


def test_help_lists_the_configs_and_imports_nothing_heavy():
    words = [sys.executable, "-X", "importtime", "-c", "import lit_rl.cli as c; c.main(['-h'])"]
    result = subprocess.run(words, capture_output=True, text=True, check=True)
    assert set(packaged()) <= set(re.findall(r"\w+", result.stdout)) and len(packaged()) >= 14
    assert "lit_rl.cli" in result.stderr and not re.search("torch|numpy|yaml", result.stderr)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        f"---\n{TEXT}...".encode(),
    ],
    ids=["plain", "bom", "utf16", "crlf", "document"],
)
def test_a_config_is_read_as_people_save_it(content, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("my café.yaml").write_bytes(content)
    printed = cli("fit", "--config=cartpole", "--config=~/my café.yaml", "--print_config")
    values = yaml.safe_load(printed)
    assert values["model"]["init_args"]["lr"] == 0.0003
    assert values["trainer"]["default_root_dir"] == "~/é runs"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{TEXT}model: {{}}".encode(), "mine.yaml, line 7: model is given twice"),
        (TEXT.encode("cp1252"), "mine.yaml: not UTF-8"),
        (b"model:\n\tlr: 1", "mine.yaml, line 2"),
        (b"#" * (MOST_BYTES + 1), "at most 2,000,000 bytes"),
        (f"a: &a {[0] * 999}\nb: [{'*a,' * 999}]".encode(), "mine.yaml: YAML aliases add"),
        (b"task: " + b"[" * 99_000, "mine.yaml: .* nested at most 32 deep"),
        (b"a: &a " + b"[" * 30 + b"]" * 30 + b"\nb: [[[*a]]]", "nested at most 32 deep"),
        (b"? task" + b".a" * 2000 + b"\n: 1", "nested at most 32 deep"),
        (b"task: &itself [*itself]", "mine.yaml: YAML alias inside"),
        (b"data: {init_args: {capcity: 5}}", r"mine.yaml: .*capcity.*did you mean capacity\?"),
        (b"model: {init_args: {lr: fast}}", r"mine.yaml: .*lr"),
        (b"data:\n  init_args:\n  capacity: 5", "mine.yaml, line 2: init_args needs keys"),
        (b"data:\n  class_path:", "mine.yaml, line 2: class_path needs the name"),
        (b"data: {init_args: {capacity: }}", "data.capacity needs a value"),
        (b"model: {init_args: {policy: {init_args: {widths: ~}}}}", "policy.widths needs a value"),
        (b"trainer: {default_root_dir: }", "trainer.default_root_dir needs a value"),
        (b"benchmark: {keep: null}", "benchmark.keep needs a value"),
        (b"benchmark:", "benchmark is empty"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_bad_config_is_named(content, message, cli):
    Path("mine.yaml").write_bytes(content)
    assert re.search(message, cli("fit", "--config=cartpole", "--config=mine.yaml", expect=2))
