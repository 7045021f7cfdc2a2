import pytest
import torch

from lit_rl import checkpoint
from lit_rl.checkpoint import SavedPolicy
from lit_rl.errors import InputError
from lit_rl.policies.cuts import CutPolicy
from lit_rl.utils.trust import Trust


def header(**changes):
    policy = {"class_path": "os.system", "init_args": {}}
    return {"lit_rl": {"format": 1, "task": {"class_path": "a.Task"}, "policy": policy} | changes}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"state_dict": {}}, "not a checkpoint of lit_rl"),
        (torch.zeros(1), "not a checkpoint of lit_rl"),
        (header(format=2), "newer lit_rl"),
        (header(task={"class_path": "b.Task"}), r"another task \(b.Task\)"),
        (header(task={"class_path": "lit_rl.tasks.gym.task.Gym"}), r"another task \(Gym\)"),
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


def test_no_class_from_outside_the_package_is_imported():
    with pytest.raises(InputError, match=r"os\.system"):
        SavedPolicy.from_checkpoint(header(), "odd.ckpt")


def test_averaging_takes_the_mean_of_weights_and_normalisers():
    policies = [CutPolicy(), CutPolicy()]
    policies[1].cut_normaliser.mean.fill_(4)

    mean = SavedPolicy.average([SavedPolicy.of(policy) for policy in policies]).build()

    assert (mean.cut_normaliser.mean == 2).all()
    assert torch.allclose(mean.pointer.start, sum(p.pointer.start for p in policies) / 2)
    with pytest.raises(InputError, match="same policy"):
        SavedPolicy.average([SavedPolicy.of(CutPolicy()), SavedPolicy.of(CutPolicy(width=4))])


def test_a_file_name_or_an_address_is_no_code():
    options = {"queries": "/data/my: days.json", "dsn": "host=db.example.com user=me"}
    settings = {"trainer": {"accelerator": "cpu"}, "task": {"init_args": options}}
    Trust().require_all(settings, "odd.ckpt")
    with pytest.raises(InputError, match="could name code"):
        Trust().require_all(settings | {"data": "days.json"}, "odd.ckpt")
