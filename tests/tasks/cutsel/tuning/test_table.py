import pytest
import yaml

from lit_rl.errors import InputError
from lit_rl.tasks.cutsel.runtime.parameters import EMPHASES, defaults, preset, require_harmless
from lit_rl.tasks.cutsel.tuning.candidates import read_rival
from lit_rl.tasks.cutsel.tuning.table import freedom_of
from tests.tasks.cutsel.problems import TABLE, spaces_of


def names_in(table):
    choices = (choice for group in table.groups.values() for choice in group.values())
    return {name for choice in choices for name in choice} | set(spaces_of(table)["cuts"]["stop"])


def test_no_choice_switches_a_plugin_on_or_limits_all_plugins_of_a_kind():
    assert TABLE.groups["tree_cuts"]["off"]["separating/gomory/freq"] == 0
    assert "separating/cgmip/freq" not in names_in(TABLE)
    shared_with_callers = {"separating/maxrounds", "separating/poolfreq", "presolving/maxrounds"}
    assert not names_in(TABLE) & shared_with_callers
    assert all(next(iter(group.items())) == ("stock", {}) for group in TABLE.groups.values())


def test_the_packaged_groups_pass_the_checks_of_a_users_own():
    groups = {name: dict(list(group.items())[1:]) for name, group in TABLE.groups.items()}
    assert repr(freedom_of(groups, [], {}).groups) == repr(TABLE.groups)


def test_a_group_can_be_frozen_added_or_replaced():
    own = {
        "children": {"up": {"nodeselection/childsel": "u"}},
        "rounds": {"few": {"separating/maxroundsroot": "2"}},
    }
    table = freedom_of(own, ["diving"], {})
    assert set(table.groups) == set(TABLE.groups) - {"diving"} | {"children"}
    assert table.groups["rounds"] == {"stock": {}, "few": {"separating/maxroundsroot": 2}}


def test_no_other_choice_sets_what_a_frozen_group_would():
    names = names_in(freedom_of({}, ["gomory", "restarts"], {}))
    assert not names & {"separating/gomory/freq", "presolving/maxrestarts"}
    assert "separating/zerohalf/freq" in names
    assert not names_in(freedom_of({}, list(TABLE.groups), {}))


def test_a_group_is_read_as_yaml_gives_it():
    group = yaml.safe_load("{off: {conflict/enable: off}, on: {emphasis: presolving aggressive}}")
    assert list(freedom_of({"mine": group}, [], {}).groups["mine"]) == ["stock", "off", "on"]
    with pytest.raises(InputError, match="mine: no choice differs"):
        freedom_of({"mine": {"one": {"lp/pricing": "l"}}}, [], {})


def test_what_the_users_settings_name_is_left_out_unless_they_list_everything():
    given = {"lp/pricing": "l", "presolving/maxrestarts": 3, "separating/gomory/freq": 5}
    table = freedom_of({}, [], given)
    assert names_in(table) == names_in(TABLE) - set(given) and "pricing" not in table.groups
    dumped = freedom_of({}, [], defaults() | given)
    assert names_in(dumped) == names_in(table) | {"lp/pricing"}


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("separating/maxroundsrot", 1, "did you mean separating/maxroundsroot"),
        ("lp/pricing", "z", "'z' is not a valid value of lp/pricing"),
        ("heuristics/*dvng/freq", -1, "no parameter of SCIP matches"),
        ("emphasis", "heuristics quick", "heuristics fast"),
        ("numerics/feastol", 1e-3, "numerics/feastol is a tolerance"),
        ("propagating/obbt/dualfeastol", 1e-3, "dualfeastol is a tolerance"),
        ("limits/gap", 0.1, "limits/gap is a tolerance, a limit"),
        ("limits/*gap", 0.1, "gap is a tolerance, a limit"),
        ("propagating/redcost/force", True, "redcost/force is"),
        (3, 4, "3"),
        ("lp/iterlim", 5, "lp/iterlim is"),
        ("lp/checkprimfeas", False, "lp/checkprimfeas is"),
        ("constraints/countsols/active", True, "countsols/active is"),
    ],
)
def test_a_bad_choice_is_refused_by_name(name, value, words):
    with pytest.raises(InputError, match=rf"task\.groups\.mine\.one: .*{words}"):
        freedom_of({"mine": {"one": {name: value}}}, [], {})


def test_an_unknown_frozen_group_is_refused():
    with pytest.raises(InputError, match="'divng' is not one of"):
        freedom_of({}, ["divng"], {})


@pytest.mark.parametrize("name", EMPHASES)
def test_the_presets_that_race_cannot_change_an_answer(name):
    require_harmless(parameters := preset(name), name)
    assert parameters


def test_a_rival_may_repeat_the_runs_settings_but_not_win_by_a_gap_of_its_own(tmp_path):
    (path := tmp_path / "mine.set").write_text(
        "limits/gap = 0.01\nlp/pricing = d\nlp/fastmip = 1\n"
    )
    assert read_rival(path, {"limits/gap": 0.01}) == {"lp/pricing": "d"}
    with pytest.raises(InputError, match=r"mine\.set: limits/gap is"):
        read_rival(path, {})
