"""CONTRIBUTING.md's component, added to a copy of the package as the page says."""

import shutil
import subprocess
import sys

from tests.processes import ROOT, output_of
from tests.product.test_manual import blocks

USE = """
import sys
from lit_rl.tasks.cutsel import CutSelector
from lit_rl.tasks.cutsel.instances.generators import FAMILIES
import numpy as np

model = FAMILIES["multidimensional_knapsack"](np.random.default_rng(0), 0.6)
model.hideOutput()
attachment = CutSelector.load(sys.argv[1], fallback=False).attach(model)
model.optimize()
print(attachment.components["child_order"].chosen, "torch" in sys.modules)
"""


def test_one_folder_and_one_config_train_a_component_that_runs_without_torch(tmp_path):
    package = shutil.copytree(ROOT / "lit_rl", tmp_path / "copy/lit_rl")
    for name in ("callbacks", "configs"):
        shutil.copytree(ROOT / name, package / name)
    (folder := package / "tasks/cutsel/runtime/child_order").mkdir()
    (folder / "__init__.py").write_text(blocks("CONTRIBUTING.md", "python")[0])
    (package / "configs/cutsel_child_order.yaml").write_text(blocks("CONTRIBUTING.md", "yaml")[0])
    python = ["env", f"PYTHONPATH={package.parent}", sys.executable]
    fit = [*python, ROOT / "scripts/fit.py", "--config=cutsel", "--config=cutsel_child_order"]
    fit += ["--task.instances=multidimensional_knapsack", "--task.scale=0.5", "--data.workers=1"]
    fit += ["--task.validation_cases=2", "--task.test_cases=2", "--task.measure=nodes"]

    output_of([*fit, "--trainer.max_steps=2"], tmp_path)

    run = tmp_path / "runs/cutsel/version_0"
    assert "child_order: direction" in (run / "report.html").read_text()
    chosen, has_torch = output_of([*python, "-c", USE, run], tmp_path).rsplit(maxsplit=1)
    assert chosen.startswith("{'direction': ") and has_torch == "False"

    source = folder / "__init__.py"
    source.write_text(source.read_text().replace('"up": 1, "down": 1', '"down":  1, "up": 1'))
    refused = subprocess.run([*python, "-c", USE, run], cwd=tmp_path, capture_output=True)
    assert b"features of child_order have changed since it was trained" in refused.stderr
