"""Which saved options could name code. tests/survival/test_files.py plants some in a real run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pytest

from lit_rl.errors import InputError
from lit_rl.utils.trust import Trust
from tests.search.nim import NimTask
from tests.toy import ToyTask


@dataclass
class Source:
    data: str = ""
    reader: Callable[[str], str] = str


@dataclass
class Typed(ToyTask):
    data: str = ""
    model: Literal["small", "large"] | None = None
    file: Path = Path()
    target: "list[str]" = field(default_factory=list)
    weights: dict[str, Any] = field(default_factory=dict)
    source: Source = field(default_factory=Source)
    parameters: Callable[[], None] | None = None
    rival: ToyTask | None = None


class Untyped(Typed):
    def __init__(self, policy="greedy", logger=None, **options):
        super().__init__(**options)


def check(kind, **options):
    task = {"class_path": f"{__name__}.{kind.__name__}", "init_args": options}
    Trust.of(["tests"]).require_all({"name": "test.a", "values": {"task": task}}, "odd.ckpt")


@pytest.mark.parametrize("kind", [Typed, Untyped])
def test_plain_options_are_taken_whatever_they_are_called(kind):
    check(kind, data="/srv/jobs.csv", model="small", file="test.csv", target=["os.path"])
    check(kind, weights={"a-b": 1, "model": "test.csv"}, source={"data": __file__})
    check(Untyped, policy="test.csv", logger="quiet")


@pytest.mark.parametrize(
    "options",
    [
        {"parameters": "os.abort"},
        {"source": {"reader": "os.system"}},
        {"source": __file__},
        {"rival": __file__},
        {"rival": "os.Thing"},
        {"target": "[a, b]"},
        {"weights": {"a": [{"class_path": "subprocess.Popen"}]}},
        {"weights": {"a": "{class_path: subprocess.Popen}"}},
        {"weights": {"a": {"class_path": "lit_rl.parallel.launch.Popen"}}},
        {"unknown": "os.system"},
    ],
    ids=lambda options: str(options)[:60],
)
def test_what_could_name_code_is_refused_whatever_it_is_called(options):
    with pytest.raises(InputError, match=r"--trust (os|subprocess)|could name code"):
        check(Untyped, **options)


class OwnGame(NimTask):
    def spaces(self):
        return {"game": "tests.search.nim.Nim"}

    def score(self, contender, case):
        return {"status": "done", "finished": True, "return": 0}


def test_fit_trusts_the_game_that_it_has_just_trained_on(cli):
    Path("nim.yaml").write_text(f"""
        task: {{class_path: {__name__}.OwnGame}}
        model:
          class_path: lit_rl.algorithms.AlphaZero
          init_args:
            policy: {{class_path: lit_rl.policies.search.SearchPolicy, init_args: {{widths: [8]}}}}
        data:
          class_path: lit_rl.data.ReplayData
          init_args:
            {{workers: 0, capacity: 5000, warmup_frames: 32, batch_size: 8, sampler: WindowSampler}}
        trainer: {{max_steps: 1}}
    """)
    assert "is no different from" in cli("fit", "--config=nim.yaml")
    assert "--trust tests.search.nim" in cli("evaluate", "runs/nim/version_0", expect=2)
