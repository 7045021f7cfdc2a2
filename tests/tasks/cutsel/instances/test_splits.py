import gzip
import shutil
from dataclasses import replace

import pytest

from lit_rl.errors import InputError
from lit_rl.tasks.cutsel.instances.generators import FAMILIES
from lit_rl.tasks.cutsel.instances.sources import SPLITS
from lit_rl.tasks.cutsel.instances.splits import Sources, is_by_seed
from tests.tasks.cutsel.problems import generated, write_instances


def sources(instances, **changes):
    return replace(
        Sources(str(instances), {"test": None}, dict.fromkeys(SPLITS), 1, 0, (0,)), **changes
    )


def names(splits):
    return {split: [case.name for case in cases] for split, cases in splits.items()}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_generator_repeats_for_a_seed_and_is_solvable(family, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        model = generated(family, 0.2, seed)
        model.writeProblem(str(tmp_path / f"{name}.mps"), verbose=False)
    a, b, c = (file.read_text() for file in sorted(tmp_path.iterdir()))
    model.optimize()
    assert a == b != c and model.getStatus() == "optimal"


def test_generated_splits_share_no_problem():
    splits = sources("mix", counts=dict.fromkeys(SPLITS, 4), scale=0.3).split()
    cases = [case for split in splits.values() for case in split]
    assert len({case.source.file().read_text() for case in cases}) == 12
    assert len({case.group for case in splits["test"]}) == 4


def test_a_folder_is_split_by_its_own_seed_wherever_it_lies(tmp_path):
    folder = write_instances(tmp_path / "a", 12)
    (folder / "README.md").write_text("Not an instance.")
    (folder / "._lot_sizing0.mps").write_bytes(b"\0\5")
    (folder / "z-copy.mps.gz").write_bytes(gzip.compress((folder / "lot_sizing3.mps").read_bytes()))

    dealt = names(sources(folder).split())

    assert [len(dealt[split]) for split in SPLITS] == [4, 4, 4]
    assert {name for split in dealt.values() for name in split} == {
        f"lot_sizing{n}.mps" for n in range(12)
    }
    assert dealt == names(sources(shutil.copytree(folder, tmp_path / "b")).split())
    assert dealt != names(sources(folder, split_seed=1).split())


def test_a_series_trains_on_its_earliest_files_and_tests_on_its_latest(tmp_path):
    folder = write_instances(tmp_path, 12)

    dealt = names(sources(folder, split_by="order").split())

    days = [f"lot_sizing{n}.mps" for n in range(12)]  # with 9 before 10
    assert dealt == {"train": days[:4], "validation": days[4:8], "test": days[8:]}


@pytest.mark.parametrize("source", ["mix", "one"])
def test_a_series_needs_files(source, tmp_path, monkeypatch):
    monkeypatch.chdir(write_instances(tmp_path / "one", 1).parent)
    with pytest.raises(InputError, match="split_by=order needs"):
        sources(source, split_by="order").split()


def test_three_folders_are_taken_as_given_but_must_not_overlap(tmp_path):
    for first, name in enumerate(["Train", "valid", "test"]):
        write_instances(tmp_path / name, 1, first=first)
    expected = {split: [f"lot_sizing{n}.mps"] for n, split in enumerate(SPLITS)}
    held_out = {"validation": str(tmp_path / "valid"), "test": str(tmp_path / "test")}

    assert names(sources(tmp_path).split()) == expected
    assert names(sources(tmp_path / "Train", held_out=held_out).split()) == expected

    shutil.copy(tmp_path / "Train/lot_sizing0.mps", tmp_path / "test/leak.mps")
    with pytest.raises(InputError, match=r"leak.mps \(test\) is the same problem"):
        sources(tmp_path).split()


def test_one_file_is_split_by_scip_seed(tmp_path):
    splits = sources(write_instances(tmp_path, 1) / "lot_sizing0.mps").split()
    seeds = [case.seed for cases in splits.values() for case in cases]
    assert len(set(seeds)) == len(seeds) and is_by_seed(splits["test"])


def test_no_later_test_holds_what_the_weights_have_seen(tmp_path):
    earlier = sources(write_instances(tmp_path / "a", 8))
    splits = earlier.split()
    seen = {case.source.content for case in splits["train"] + splits["validation"]}
    more = sources(write_instances(tmp_path / "b", 9))

    others = more.test_cases_after(earlier, [], seen)

    assert {case.name for case in others} == {*names(splits)["test"], "lot_sizing8.mps"}
    wider = replace(more, counts={"train": None, "validation": 1, "test": 7}).split(seen)
    assert wider["test"] and not {case.source.content for case in wider["test"]} & seen


def test_a_test_folder_is_never_pooled_with_the_training_files(tmp_path):
    write_instances(tmp_path / "train", 1)
    write_instances(tmp_path / "test", 1, first=1)
    with pytest.raises(InputError, match="but not validation"):
        sources(tmp_path).split()


def test_a_wrong_source_is_named(tmp_path):
    with pytest.raises(InputError, match=f"{tmp_path}: no .mps"):
        sources(tmp_path).split()
    with pytest.raises(InputError, match=r"'setcover' is no file.*\(set_cover\)"):
        sources("setcover").split()
