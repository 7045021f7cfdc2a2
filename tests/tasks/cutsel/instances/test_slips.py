"""A file with a slip in it is refused with its line, or gives the optimum that was meant."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lit_rl.errors import InputError
from lit_rl.tasks.cutsel.instances.reading import check_text, new_model, read_instance
from lit_rl.tasks.cutsel.instances.sources import find

# One model, whose optimum takes 40 loaves, 47 cakes, the night shift and 10.5 of spare flour.
OPTIMUM = 3.5 * 40 + 2.25 * 47 + 50 - 0.5 * 10.5
LP = """\\ a bakery
Maximize
 profit: 3.5 loaves + 2.25 cakes + 50 night - 0.5 spare
Subject To
 flour: 1.5 loaves + 2 cakes + 20 night - spare <= 163.5
 oven: 2 loaves + 0.5 cakes <= 800
 range: loaves - cakes >= -20
Bounds
 0 <= spare <= 10.5
 loaves <= 40
General
 loaves cakes
Binary
 night
End
"""
MPS = """NAME          bakery
OBJSENSE
    MAX
ROWS
 N  profit
 L  flour
 L  oven
 G  range
COLUMNS
    first     'MARKER'                 'INTORG'
    loaves    profit             3.5   flour              1.5
    loaves    oven                 2   range                1
    cakes     profit            2.25   flour                2
    cakes     oven               0.5   range               -1
    night     profit              50   flour               20
    last      'MARKER'                 'INTEND'
    spare     profit            -0.5   flour               -1
RHS
    limits    flour            163.5   oven               800
    limits    range              -20
BOUNDS
 UP sizes     loaves              40
 PL sizes     cakes
 BV sizes     night
 UP sizes     spare             10.5
ENDATA
"""
CIP = """STATISTICS
  Problem name     : bakery
OBJECTIVE
  Sense            : maximize
VARIABLES
  [integer] <loaves>: obj=3.5, original bounds=[0,40]
  [integer] <cakes>: obj=2.25, original bounds=[0,+inf]
  [binary] <night>: obj=50, original bounds=[0,1]
  [continuous] <spare>: obj=-0.5, original bounds=[0,10.5]
CONSTRAINTS
  [linear] <flour>: +1.5<loaves>[I] +2<cakes>[I] +20<night>[B] -<spare>[C] <= 163.5;
  [knapsack] <shifts>: +2<night>[B] <= 2;
  [varbound] <range>: <loaves>[I] -1<cakes>[I] >= -20;
END
"""
TEXTS = {"lp": LP, "mps": MPS, "cip": CIP}
LAST_BOUND = " UP sizes     spare             10.5\n"


def solved(folder, kind, text):
    (path := folder / f"a.{kind}").write_bytes(text.encode())
    read_instance(model := new_model({}), path, check_text(path, kind)[1])
    model.optimize()
    return model.getObjVal()


def edited(kind, old, new):
    assert old in TEXTS[kind]
    return TEXTS[kind].replace(old, new, 1)


@pytest.mark.parametrize(
    ("kind", "old", "new", "line", "cause"),
    [
        ("mps", "limits    flour", "limits    Flour", 19, "ROWS has no `Flour`"),
        ("mps", "loaves    oven", "loaves    ovem", 12, "ROWS has no `ovem`"),
        ("mps", "163.5", " None", 19, "misread `None`"),
        ("mps", "2.25", " nan", 13, "misread `nan`"),
        ("mps", "-20", "\u221220", 20, "MINUS SIGN"),
        ("mps", "163.5", "1 163.5", 19, "expected a set"),
        ("mps", "flour              1.5", "flour             $1.5", 11, "pairs"),
        ("mps", "flour               20", "flour 20 oven 1", 15, "pairs"),
        ("mps", "limits    range", "others    range", 20, "skip the set `others`"),
        ("mps", "UP sizes     spare", "UP Sizes     spare", 25, "skip the set `Sizes`"),
        ("mps", "UP sizes     loaves", "UP sizes     laoves", 22, "did you mean `loaves`"),
        ("mps", "UP sizes     loaves", "UP sizes     breads", 22, "in no row"),
        ("mps", "    loaves    oven", "    Loaves    oven", 12, "beside `loaves`"),
        ("mps", "spare             10.5", "spare", 25, "and a number"),
        ("mps", "spare             10.5", "spare            -10.5", 25, "needs an MI or LO"),
        ("mps", "UP sizes     spare", "SC sizes     spare", 25, "needs an LO"),
        ("mps", "PL sizes     cakes", "UP sizes     loaves 50", 23, "another UP bound"),
        ("mps", "cakes     oven ", "cakes     flour", 14, "already"),
        ("mps", " L  oven", " N  flour", 7, "already"),
        ("mps", " L  oven", "L  oven", 7, "no section"),
        ("mps", "BOUNDS", "Bounds", 21, "no section"),
        ("mps", "RHS\n    limits    flour            163.5   oven               800\n    limits",
         "    RHS", 18, "`RHS` is missing"),
        ("mps", "'INTEND'", "'INTENT'", 16, "'INTEND'"),
        ("mps", "    last      'MARKER'                 'INTEND'\n", "", 10, "no 'INTEND'"),
        ("mps", "ROWS", "OBJNAME\n    gain\nROWS", 5, "no N row `gain`"),
        ("mps", "BOUNDS", "RANGES\n    r profit 5\nBOUNDS", 22, "N row"),
        ("mps", "ENDATA", "SOS\n S1 s\n    cake 1\nENDATA", 28, "no `cake`"),
        ("mps", "ENDATA", "QUADOBJ\n    cakes cake 1\nENDATA", 27, "no `cake`"),
        ("mps", "ENDATA\n", "ENDATA\n" + LAST_BOUND, 27, "after ENDATA"),
        ("mps", "   oven               800", " " * 1000 + "oven 800", 19, "cut this line"),
        ("mps", "    spare ", "    " + "s" * 300 + " ", 17, "cut the name"),
        ("mps", "RHS\n", "RHS\n* a note\r", 19, "mixed line ends"),
        ("lp", "10.5", "10,5", 9, "expected a number, not `10,5`"),
        ("lp", "3.5 loaves", "0,5 loaves", 3, "`0,5 loaves"),
        ("lp", "3.5 loaves", "nan loaves", 3, "`nan loaves"),
        ("lp", "3.5 loaves", "3.5D+00 loaves", 3, "`3.5D"),
        ("lp", "3.5 loaves", "3.5\xa0loaves", 3, "NO-BREAK SPACE"),
        ("lp", "0.5 spare", "0.5 spare + #N/A", 3, "a number is missing"),
        ("lp", "0.5 spare", "0.5 spare;", 3, "stray character"),
        ("lp", "0.5 spare", "0.5 spare 7", 3, "expected + or -"),
        ("lp", "2 cakes", "2 Cakes", 5, "beside `cakes`"),
        ("lp", "2 cakes", "2 caeks", 5, "beside `cakes`"),
        ("lp", "2 cakes", "2 c\u0430kes", 5, "beside `cakes`"),
        ("lp", "2 cakes", "2 ca\xadkes", 5, "beside `cakes`"),
        ("lp", "0.5 cakes", "cakes/2", 6, "beside `cakes`"),
        ("lp", "2 loaves + 0.5 cakes", "2 (loaves + 0.25 cakes)", 6, "multiply the brackets out"),
        ("lp", "Bounds", " loaves,cakes >= 1\nBounds", 8, "beside `loaves`"),
        ("lp", " oven:", " #oven:", 6, "a comment starts with"),
        ("lp", "0 <= spare <= 10.5", "spare <= -1", 9, "needs a lower bound"),
        ("lp", "loaves cakes", "loaves, cakes", 12, "stray character"),
        ("lp", "<= 800", "<= 1 800", 6, "the end of the line"),
        ("lp", "<= 800", "<= 800 + 2 night", 6, "the end of the line"),
        ("lp", "loaves - cakes", "loaves\u2212cakes", 7, "MINUS SIGN"),
        ("lp", "loaves <= 40", "loaves \u2264 40", 10, "LESS-THAN OR EQUAL TO"),
        ("lp", "loaves <= 40", "loaves 40", 10, "expected a bound"),
        ("lp", "loaves <= 40", "Loaves <= 40", 10, "did you mean `loaves`"),
        ("lp", "loaves <= 40", "breads <= 40", 10, "in no row"),
        ("lp", "loaves <= 40", "spare <= 40", 10, "another upper bound"),
        ("lp", "General", "Genral", 11, "or a section"),
        ("lp", "Binary", "Binarys", 13, "in no row"),
        ("lp", "Maximize", "Maxmize", 2, "skip this objective"),
        ("lp", "Subject To", "Minimize\n cakes\nSubject To", 4, "second objective"),
        ("lp", "Maximize\n" + LP.splitlines()[2], " profit: loaves\nMaximize", 2, "empty"),
        ("lp", "Bounds", "Semi\n spare\nBounds", 10, "above the semi-continuous"),
        ("lp", "End\n", "Bounds\n night <= 5\nEnd\n", 16, "is binary"),
        ("lp", "End\n", "End\n late: cakes <= 3\n", 16, "after END"),
        ("cip", "maximize", "greatest", 4, "expected `Sense"),
        ("cip", "VARIABLES", "  Offset : 1,5\nVARIABLES", 5, "expected `Sense"),
        ("cip", "obj=3.5", "obj=3,5", 6, "expected a variable"),
        ("cip", "<cakes>: obj", "<loaves>: obj", 7, "already"),
        ("cip", "163.5", "163,5", 11, "misread the linear constraint `<flour>`"),
        ("cip", "-<spare>", "\u2212<spare>", 11, "misread"),
        ("cip", "163.5;", "163.5", 11, "misread"),
        ("cip", "+2<night>[B] <=", "+2.5<night>[B] <=", 12, "misread"),
        ("cip", "+2<night>[B] <=", "+2<Night>[B] <=", 12, "nothing is named `<Night>`"),
        ("cip", ": <loaves>[I] -1", ": +2<loaves>[I] -1", 13, "misread"),
    ],
    ids=lambda value: re.sub(r"\W+", "_", str(value), flags=re.A)[:20],
)  # fmt: skip
def test_a_slip_is_refused_with_its_line(tmp_path, kind, old, new, line, cause):
    with pytest.raises(InputError, match=f"a.{kind}, line {line}: .*{re.escape(cause)}"):
        solved(tmp_path, kind, edited(kind, old, new))


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        *TEXTS.items(),
        ("mps", re.sub(" +", "\t", MPS)),
        ("mps", MPS.replace("limits", "      ").replace("sizes", "     ")),
        ("mps", edited("mps", " L  oven", " L  oven      $ hours\n N  unused")),
        ("mps", edited("mps", "sizes     night", "sizes     night 1") + "IMPORTANCES\n night 2\n"),
        ("mps", edited("mps", " BV sizes     night", " UP sizes night 1\n LO sizes night 0")),
        ("mps", edited("mps", LAST_BOUND, LAST_BOUND + " LO sizes night 1\n")),
        ("lp", re.sub(r" (?=[-+<>])|(?<=[-+=:]) |(?<=\d) ", "", LP)),
        ("lp", LP.replace(" + ", "\n + ").replace(" <= ", "\n =<\n")),
        ("lp", "Bakery, week 3\n# flour <= 200\n" + LP),
        ("lp", edited("lp", "2 loaves + 0.5 cakes", "2 loaves + - -0.5 cakes + Cakes + X + x")),
        ("lp", edited("lp", "<= 800", "<= 800\n night = 0 -> cakes <= 9\n [ cakes ^2 ] <= 1e4")),
        ("cip", edited("cip", " +20", "\n    +20").rstrip()),
    ],
    ids=lambda value: value if value in TEXTS else "",
)
def test_an_unusual_but_valid_file_gives_the_optimum(tmp_path, kind, text):
    assert solved(tmp_path, kind, text) == pytest.approx(OPTIMUM)


TEXTBOOK = "max\n 3x1 + 2x2\nst\n {} <= 4\n x1 <= 10\n x2 <= 4\nend\n"


@pytest.mark.parametrize("row", ["X1 + x2", "X1 + X2", "xl + x2", "x_1 + x2", "x1/2 + x2/2", "#x1"])
def test_a_symbol_that_is_typed_in_another_way_is_refused(tmp_path, row):
    with pytest.raises(InputError, match=r"line 4: .*beside `x[12]`"):
        solved(tmp_path, "lp", TEXTBOOK.format(row))


@pytest.mark.parametrize("slack", ["s", "x3", "X1", "x1'", "x1(a)", "s_1_12 + s_11_2"])
def test_a_slack_that_occurs_once_is_a_variable(tmp_path, slack):
    assert solved(tmp_path, "lp", TEXTBOOK.format(f"x1 + x2 + {slack}")) == 12


def test_linopy_may_list_a_binary_variable_that_nothing_uses(tmp_path):
    text = "max\n\nobj:\n\n+3.5 x0\n\ns.t.\n\nc0:\n+1.0 x0\n<= 4\n\nbinary\n\n x0\n x1\nend\n"
    assert solved(tmp_path, "lp", text) == 3.5


def test_names_in_fixed_columns_may_hold_spaces(tmp_path):
    text = re.sub(".*MARKER.*\n", "", MPS).replace("loaves", "lo ves").replace("flour", "fl ur")
    assert solved(tmp_path, "mps", text) == pytest.approx(OPTIMUM)


def test_an_mps_file_needs_no_right_hand_sides(tmp_path):
    text = re.sub("RHS\n.*\n.*\n", "", MPS).replace(" L ", " G ")
    assert solved(tmp_path, "mps", text) == pytest.approx(3.5 * 40 + 2.25 * 40 + 50)


def test_the_row_above_the_user_cuts_stays_a_constraint(tmp_path):
    (tmp_path / "a.lp").write_text(edited("lp", "Bounds", "User Cuts\n cut: cakes <= 99\nBounds"))
    model = find(str(tmp_path), "task.instances")[0].open({})
    assert [row.name for row in model.getConss() if row.isChecked()][:3] == [
        "flour",
        "oven",
        "range",
    ]


_NUMBER_SLIPS = ["{},5", "{} 000", "{}'000", "{}_0", "${}", "{}%", '"{}"', "#N/A", "None", "nan"]
_WORD_SLIPS = [str.swapcase, str.title, '"{}"'.format, "{},".format, "{}\u200b".format]
_SLIPS = {
    r"(?<![\w.])\d+\.?\d*": [slip.format for slip in _NUMBER_SLIPS],
    r"[A-Za-z]{4,}": [
        *_WORD_SLIPS,
        lambda word: word[:-1],
        lambda word: word[1] + word[0] + word[2:],
    ],
    r" +": [new.format for new in ("\xa0", "\t", "", "\n", ",", ";")],
    r"\n": [new.format for new in (",\n", ";\n", " ", "\r", "\r\n", "\n\n", "\xa0\n", "\f\n")],
    r"-|[<>]=": [new.format for new in ("\u2212", "\u2013", "\u2264")],
}


@settings(max_examples=400)
@given(st.sampled_from(list(TEXTS)), st.sampled_from(list(_SLIPS)), st.data())
def test_no_slip_gives_another_optimum(tmp_path_factory, kind, pattern, data):
    text = TEXTS[kind]
    start, end = data.draw(st.sampled_from([match.span() for match in re.finditer(pattern, text)]))
    slip = data.draw(st.sampled_from(_SLIPS[pattern]))
    try:
        found = solved(
            tmp_path_factory.getbasetemp(), kind, text[:start] + slip(text[start:end]) + text[end:]
        )
    except (InputError, OSError):  # the second is SCIP's own refusal
        return
    assert found == pytest.approx(OPTIMUM)
