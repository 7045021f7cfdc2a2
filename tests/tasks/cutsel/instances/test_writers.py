"""What modelling libraries and solvers write is read, unused variables and all."""

import warnings

import pytest

from lit_rl.errors import InputError
from lit_rl.tasks.cutsel.instances.reading import inspect_instance, new_model
from tests.tasks.cutsel import problems
from tests.tasks.cutsel.instances.test_reading import optimum

# Each writes: maximise 3 x + 2 y, with x + y <= 4.5, x an integer up to 3, and y from -1 to 9.


def by_pulp(path):
    pulp = pytest.importorskip("pulp")
    problem = pulp.LpProblem("week", pulp.LpMaximize)
    x = problem.add_variable("ship_('Köln', 1)", 0, 3, "Integer")
    y = problem.add_variable("Ship", -1, 9)
    problem += 3 * x + 2 * y
    problem += x + y <= 4.5
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        problem.addVariable(problem.add_variable("open", cat="Binary"))
        problem.addVariable(problem.add_variable("ship_('Köln', 2)", 0, 5))
    (problem.writeLP if path.suffix == ".lp" else problem.writeMPS)(str(path))


def by_pyomo(path):
    pyomo = pytest.importorskip("pyomo.environ")
    model = pyomo.ConcreteModel()
    model.x = pyomo.Var(["a b", "c"], domain=pyomo.Integers, bounds=(0, 3))
    model.y = pyomo.Var(bounds=(-1, 9))
    model.gain = pyomo.Objective(expr=3 * model.x["a b"] + 2 * model.y, sense=pyomo.maximize)
    model.room = pyomo.Constraint(expr=(-7, model.x["a b"] + model.y, 4.5))
    model.write(str(path), io_options={"symbolic_solver_labels": True})


def by_highs(path):
    (solver := pytest.importorskip("highspy").Highs()).silent()
    x, y = solver.addIntegral(0, 3, name="x"), solver.addVariable(-1, 9, name="y")
    solver.addIntegral(name="z"), solver.addBinary(name="b"), solver.addVariable(1, 2, name="X")
    solver.addConstr(x + y <= 4.5)
    solver.addRow(-1, 2, 0, [], [])
    solver.maximize(3 * x + 2 * y)
    solver.writeModel(str(path))


def by_scip(path):
    model = new_model({})
    x, y = model.addVar("x", "I", ub=3), model.addVar("y", lb=-1, ub=9)
    unused, _ = model.addVar("z", ub=2), model.addVar("b", "B")
    model.addConsCoeff(model.addCons(x + 0.5 * y <= 4.5), y, 0.5)  # so y is in the row twice
    model.addCons(x * x + x * y <= 100)
    model.addConsIndicator(x <= 5, model.addVar("on", "B"))
    model.addConsSOS1([x, unused])
    model.setObjective(3 * x + 2 * y, "maximize")
    model.writeProblem(str(path), verbose=False)


def as_gurobi(path):
    lp = (
        "\\ Model m\n\\ LP format - for model browsing.\n"
        "Maximize\n  3 x + 2 y + 0 Constant\nSubject To\n R0: x + y + RgR0 = 4.5\n"
        "Lazy Constraints\n R1: - x >= -8\nBounds\n x <= 3\n -1 <= y <= 9\n RgR0 <= 20\n"
        " Constant = 1\n -infinity <= idle <= 4\nBinaries\n b\nGenerals\n x\nEnd\n"
    )
    mps = (
        "* Signature: 0x1\nNAME m\nOBJSENSE MAX\nROWS\n N  OBJ\n L  R0      \nCOLUMNS\n"
        "    MARKER    'MARKER'                 'INTORG'\n    x         OBJ       3\n"
        "    x         R0        1\n    MARKER    'MARKER'                 'INTEND'\n"
        "    y         OBJ       2\n    y         R0        1\nRHS\n    RHS1      R0        4.5\n"
        "BOUNDS\n UP BND1      x         3\n LO BND1      y         -1\nENDATA\n"
    )
    path.write_text(lp if path.suffix == ".lp" else mps)


def as_cplex(path):
    lp = (
        "\\ENCODING=ISO-8859-1\n\\Problem name: m\n\nMaximize\n obj1: 3 x#0 + 2 y\nSubject To\n"
        " c1: x#0 + y <= 4.5\nBounds\n 0 <= x#0 <= 3\n-1 <= y <= 9\n      idle >= 0\n      z Free\n"
        "Generals\n x#0  idle \nEnd"
    )
    mps = (
        "* ENCODING=ISO-8859-1\nNAME          m\nOBJSENSE\n  MAX\nOBJNAME\n  obj\nROWS\n N  other\n"
        " N  obj\n L  c1\nCOLUMNS\n    y  obj  2  c1  1\n    y  other  7\n M 'MARKER' 'INTORG'\n"
        "    x  obj  3  c1  1\nRHS\n    rhs  c1  4.5\nBOUNDS\n UP bnd  x  3\n MI bnd  y\nENDATA\n"
    )
    path.write_text(lp if path.suffix == ".lp" else mps)


@pytest.mark.parametrize("kind", ["lp", "mps"])
@pytest.mark.parametrize("write", [by_pulp, by_pyomo, by_highs, by_scip, as_gurobi, as_cplex])
def test_what_a_program_writes_gives_its_optimum(write, kind, tmp_path):
    write(path := tmp_path / f"a.{kind}")
    assert optimum(path) == pytest.approx(3 * 3 + 2 * 1.5)


def test_a_name_misspelt_in_a_programs_file_is_still_refused(tmp_path):
    by_pulp(path := tmp_path / "a.lp")
    path.write_text(path.read_text().replace("-1 <= Ship", "-1 <= Shpi"))
    with pytest.raises(InputError, match="did you mean `Ship`"):
        inspect_instance(path)


@pytest.mark.parametrize("is_presolved", [False, True])
@pytest.mark.parametrize("build", [problems.generated, lambda: problems.logical(0)])
def test_every_kind_of_constraint_in_scips_own_format_is_read(build, is_presolved, tmp_path):
    (model := build()).hideOutput()
    if is_presolved:
        model.presolve()
    model.writeProblem(str(tmp_path / "a.cip"), trans=is_presolved, verbose=False)
    model.optimize()
    assert optimum(tmp_path / "a.cip") == pytest.approx(model.getObjVal())
