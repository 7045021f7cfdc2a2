from lit_rl.tasks.joinorder.approval import candidates
from lit_rl.tasks.joinorder.approval.race import Race
from lit_rl.tasks.joinorder.approval.subject import Subject
from lit_rl.tasks.joinorder.serving.stored_plan import Recipe
from lit_rl.tasks.joinorder.training.templates import template_of
from lit_rl.tasks.joinorder.training.workload import Workload

CHAIN = "SELECT count(*) FROM a, b, c WHERE a.k = b.k AND b.j = c.j AND a.v > %s"


def subject_of(database, sql):
    workload = Workload.of((str(n), sql % n) for n in (1, 2))
    workload.vet(database.session)
    entries = workload.entries
    return Subject.of(database.session, template_of(entries[0]), entries), entries


def near(database, tree):
    subject, entries = subject_of(database, CHAIN)
    return [one.joins[0] for one in candidates.near(subject.query, entries[0], Recipe((tree,)))]


def test_a_chain_of_three_has_one_other_order_without_a_cross_product(shop):
    (other,) = near(shop, "((a join b) join c)")
    assert "(b join c)" in other or "(c join b)" in other


def test_a_neighbour_may_change_a_method_or_the_first_relation(shop):
    found = near(shop, "((a loop b) loop c)")
    assert "((b loop a) loop c)" in found and "((b loop c) loop a)" in found
    assert "((a loop b) loop c)" not in found and len(found) == len(set(found))
    assert any(one.count("hash") == 1 and "(a loop b)" in one for one in found)


def test_a_race_climbs_from_an_order_with_a_cross_product(shop):
    sql = "SELECT count(*) FROM val x, val y, attr z WHERE x.k = z.k AND y.v = z.name "
    subject, entries = subject_of(shop, sql + "AND x.id < %s")
    race = Race(subject, entries, 30_000, (), lambda: 0)
    race._try(Recipe(("((x join y) join z)",)), 1)
    race._climb()
    assert not any(pair in race._ranked()[0].joins[0] for pair in ("x join y", "y join x"))
