import pytest
import torch

from lit_rl import checkpoint
from lit_rl.checkpoint import SavedPolicy
from lit_rl.errors import InputError
from lit_rl.policies.cuts import CutPolicy
from lit_rl.utils.trust import Trust


def task(class_path):
    return {"class_path": class_path, "bases": []}


def header(**changes):
    policy = {"class_path": "os.system", "init_args": {}}
    own = {"format": checkpoint.FORMAT_VERSION, "task": task("a.Task"), "policy": policy}
    return {"lit_rl": own | changes}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"state_dict": {}}, "not a checkpoint of lit_rl"),
        (torch.zeros(1), "not a checkpoint of lit_rl"),
        (header(format=checkpoint.FORMAT_VERSION + 1), "newer lit_rl"),
        (header(task=task("b.Task")), r"another task \(b.Task\)"),
        (header(task=task("lit_rl.tasks.gym.task.Gym")), r"another task \(Gym\)"),
        (header(code=print), "not a checkpoint"),
    ],
)
def test_a_wrong_file_is_refused_by_name(content, cause, tmp_path):
    torch.save(content, tmp_path / "odd.ckpt")
    with pytest.raises(InputError, match=f"odd.ckpt.*{cause}"):
        checkpoint.read(tmp_path / "odd.ckpt", "a.Task")


def test_a_truncated_file_and_an_empty_folder_are_refused(tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        checkpoint.read(tmp_path)
    (tmp_path / "cutsel/version_0").mkdir(parents=True)
    with pytest.raises(InputError, match=r"did you mean .*cutsel/version_0"):
        checkpoint.read(tmp_path)
    checkpoint.write(header(), path := tmp_path / "cut.ckpt")
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=r"cut.ckpt.*truncated"):
        checkpoint.read(path)


def test_amending_passes_over_other_weights_and_what_a_killed_save_left(tmp_path):
    ones = SavedPolicy("a.Policy", {}, {"weight": torch.ones(1).numpy()})
    paths = scratch, same, other = [tmp_path / f"{name}.ckpt" for name in (".0f", "best", "last")]
    for path, weight in [(same, torch.ones(1)), (other, torch.zeros(1))]:
        checkpoint.write(header(test=None) | {"state_dict": {"policy.weight": weight}}, path)
    scratch.write_bytes(same.read_bytes()[:-30])

    checkpoint.amend(paths, ones, lambda one: one.update(test="done"))

    assert [checkpoint.read(path)["lit_rl"]["test"] for path in (same, other)] == ["done", None]


def test_no_class_from_outside_the_package_is_imported():
    with pytest.raises(InputError, match=r"os\.system"):
        SavedPolicy.from_checkpoint(header(), "odd.ckpt")


def test_averaging_takes_the_mean_of_weights_and_normalisers():
    policies = [CutPolicy(), CutPolicy()]
    policies[1].cuts.cut_normaliser.mean.fill_(4)

    mean = SavedPolicy.average([SavedPolicy.of(policy) for policy in policies]).build()

    assert (mean.cuts.cut_normaliser.mean == 2).all()
    assert torch.allclose(mean.cuts.pointer.start, sum(p.cuts.pointer.start for p in policies) / 2)
    with pytest.raises(InputError, match="same policy"):
        SavedPolicy.average([SavedPolicy.of(CutPolicy()), SavedPolicy.of(CutPolicy(width=4))])


def test_a_file_name_or_an_address_is_no_code():
    options = {"queries": "/data/my: days.json", "dsn": "host=db.example.com user=me"}
    settings = {"trainer": {"accelerator": "cpu"}, "task": {"init_args": options}}
    Trust().require_all(settings, "odd.ckpt")
    with pytest.raises(InputError, match="could name code"):
        Trust().require_all(settings | {"data": "days.json"}, "odd.ckpt")
