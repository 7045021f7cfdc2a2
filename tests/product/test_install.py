import ast
import re
import shutil
import site
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata

import pytest

from tests.processes import ROOT
from tests.product.installing import TOY, Environment, build_wheel, copy_source

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SOURCES = [
    path
    for top in ("lit_rl", "callbacks", "configs")
    for path in (ROOT / top).rglob("*")
    if path.is_file() and "__pycache__" not in path.parts
]


def test_the_wheel_holds_every_file_and_trains_outside_the_checkout(tmp_path):
    wheel = build_wheel(source := copy_source(tmp_path), tmp_path / "dist")
    shutil.rmtree(source)
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    places = (str(path.relative_to(ROOT)).removeprefix("lit_rl/") for path in SOURCES)
    assert names == {f"lit_rl/{place}" for place in [*places, *TOY]}

    (environment := Environment(tmp_path / "venv")).pip("install", "--no-deps", wheel)
    # The libraries are borrowed by path, which leaves the checkout's editable install behind.
    (environment.packages / "libraries.pth").write_text(site.getsitepackages()[0])
    flags = "--task.scale=0.3", "--task.validation_cases=1", "--task.test_cases=1"
    flags += "--task.fixed_settings=[no_cuts]", "--trainer.max_steps=2", "--data.workers=1"
    assert "too few cases" in environment.run("lit-rl", "fit", "--config", "cutsel", *flags)
    where = environment.python("import lit_rl.configs as c; print(c.__file__)")
    assert where.startswith(str(environment.packages))


def test_every_import_is_declared_and_all_brings_every_extra():
    extras = dict(PROJECT["optional-dependencies"])
    optional = sorted(extras.keys() - {"all", "dev", "peers"})
    assert extras["all"] == [f"lit_rl[{','.join(optional)}]"]
    lines = PROJECT["dependencies"] + [line for name in optional for line in extras[name]]
    declared = {re.match(r"[\w-]+", line)[0] for line in lines}
    imported = set()
    for path in (path for path in SOURCES if path.suffix == ".py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if hasattr(node, "module") else [n.name for n in node.names]
                imported |= {name.partition(".")[0] for name in names}
    providers = metadata.packages_distributions()
    for name in imported - sys.stdlib_module_names - {"lit_rl"}:
        assert declared & {one.lower().replace("_", "-") for one in providers[name]}, name


@pytest.mark.parametrize(("module", "extra"), [("ale_py", "atari"), ("ray", "ray")])
def test_a_missing_extra_is_named_with_its_command(module, extra, tmp_path):
    flags = ["--config=atari"] if extra == "atari" else ["--config=cutsel", "--data.backend=ray"]
    program = f"import sys, lit_rl.cli as c; sys.modules['{module}'] = None; c.main()"
    words = [sys.executable, "-c", program, "fit", *flags]
    result = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2 and f"pip install 'lit_rl[{extra}]'" in result.stderr
    assert not list(tmp_path.iterdir())
