import csv
from dataclasses import dataclass

import pytest
from matplotlib.figure import Figure

from lit_rl.evaluation import charts
from lit_rl.evaluation.results import run_test
from lit_rl.evaluation.tables import aligned
from lit_rl.task import LEARNED, Case, Contender, Exhibit, Measure
from lit_rl.verdict import Origin
from tests.product.browser import opened, rows_under
from tests.toy import ToyTask

HOSTILE = "=1+<img src=x onerror=alert(1)></svg>&amp;$é^$"
TIME = Measure("time", "time", "ratio")


def rows_of(**times):
    return [
        {"case": f"{HOSTILE}{n}", "policy": policy, "seed": 0, "group": "", "time": time}
        | {"status": "ok", "finished": True}
        for policy, some in times.items()
        for n, time in enumerate(some)
    ]


class Named(ToyTask):
    columns = ("time",)

    def objective(self):
        return TIME

    def exhibits(self, rows):
        return [Exhibit(HOSTILE, [[HOSTILE], [f"a\n {HOSTILE}"]], f"SELECT '{HOSTILE}'\n")]


@dataclass
class Finished:
    """Stands where a `Runner` would, with rows whose report is known."""

    task = Named()
    given: list
    reused = 0

    def rows(self, contenders, cases: list[Case]):
        return self.given


def test_the_page_shows_it_all_in_a_browser_and_names_stay_text(tmp_path):
    rows = rows_of(**{LEARNED: [1, 6, 3, 1, 1, 1], HOSTILE: [2] * 6})
    curve = [{"step": step, "against": {HOSTILE: [1 / step, 0.1, 2]}} for step in (1, 2)]
    facts = {"curve": curve, "config": {"task": {"instances": HOSTILE}}}
    sides = Contender(LEARNED, "it"), [Contender(HOSTILE, HOSTILE)]
    summary = run_test(Finished(rows), *sides, tmp_path, Origin(**facts)).as_dict()

    cells = list(csv.reader((tmp_path / "results.csv").read_text().splitlines()))
    assert cells[-1][:2] == [f"'{HOSTILE}5", f"'{HOSTILE}"]
    with opened(tmp_path / "report.html") as page:
        assert page.locator(".verdict p").all_text_contents() == summary["verdict"]
        assert not page.locator("img, script").count()
        for chart in page.locator("figure svg").all():
            assert chart.bounding_box()["height"] > 250 and HOSTILE[-30:] in chart.text_content()
        assert page.locator("figure svg").count() == 3
        assert rows_under(page, "The worst regressions")[1:] == [
            [f"{HOSTILE}1", "6", "2", "3.000", "ok"],
            [f"{HOSTILE}2", "3", "2", "1.500", "ok"],
        ]
        assert rows_under(page, "=1+") == [[HOSTILE], [f"a\n {HOSTILE}"]]
        assert rows_under(page, "Versions")[0][:3] == ["lit_rl", "Python", "torch"]
        assert f"instances: {HOSTILE}" in page.locator("pre").last.text_content()
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_the_profile_counts_the_cases_within_each_factor_of_the_best():
    axes = Figure().add_subplot()
    charts._profile(axes, rows_of(learned=[1, 1, 8, 3], other=[2, 2, 2, 3]), ["other"], TIME)
    own, other = (line.get_xydata()[:-1].ravel().tolist() for line in axes.lines)
    assert own == pytest.approx([1, 0.75, 4, 1]) and other == pytest.approx([1, 0.5, 2, 1])


def test_the_scatter_has_the_baseline_across_and_the_policy_upwards():
    axes = Figure().add_subplot()
    charts._scatter(axes, rows_of(learned=[1, 8], other=[2, 3]), ["other"], TIME)
    assert axes.collections[0].get_offsets().ravel().tolist() == pytest.approx([2, 1, 3, 8])


def test_a_text_table_keeps_what_looks_like_a_number_as_it_is():
    table = [["case", "ratio"], ["007", "1.500"], ["1e3", ""]]
    assert aligned(table) == "case  ratio\n007   1.500\n1e3"
