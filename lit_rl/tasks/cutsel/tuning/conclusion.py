"""What a test adds to validation's choice, and the sentences that say what is deployed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lit_rl.task import LEARNED, Measure, Row
from lit_rl.tasks.cutsel.runtime.deployment import NAMES, Deployment, Tests, decide, failure, merged
from lit_rl.tasks.cutsel.training.measures import found_nothing
from lit_rl.tasks.cutsel.tuning.advice import about_setting, against_stock, notes
from lit_rl.tasks.cutsel.tuning.audit import CRASH
from lit_rl.tasks.cutsel.tuning.fixed import DEPLOYMENTS, STOCK
from lit_rl.tasks.cutsel.tuning.losses import losses_of
from lit_rl.tasks.cutsel.tuning.selection import Selection
from lit_rl.utils.outcome import outcome_of


@dataclass
class Findings:
    """What a test's rows show, and its summary does not."""

    losses: dict[str, str] = field(default_factory=dict)  # by contender
    cases: int = 0
    unsolved: int = 0  # cases on which no solve found a solution

    @classmethod
    def of(cls, rows: Sequence[Row], measure: Measure) -> "Findings":
        """Take them from the rows."""
        answered = {
            row["case"] for row in rows if row["finished"] or row.get("objective") is not None
        }
        unsolved = {row["case"] for row in rows if found_nothing(row)} - answered
        cases = len({row["case"] for row in rows})
        return cls(losses_of(rows, DEPLOYMENTS, STOCK, measure), cases, len(unsolved))

    def tests(self, summary: dict[str, Any]) -> Tests:
        """Say how the policy and the setting did, in the form that is stored."""
        tests: Tests = {}
        void = "found no solution on any test case" if self.is_void(summary) else None
        for name, deployment in DEPLOYMENTS.items():
            if (pair := against_stock(summary, name)) is not None:
                outcome = outcome_of(summary | {"comparisons": [pair]}) or {}
                tests[deployment] = outcome | {"loss": self.losses.get(name, void)}
        return tests

    def is_void(self, summary: dict[str, Any]) -> bool:
        """Whether the test shows nothing. The root's bound alone needs no solution."""
        return 0 < self.cases == self.unsolved and summary["measure"]["column"] != "bound_gain"

    def add_to(self, selection: Selection, summary: dict[str, Any]) -> None:
        """Give the selection these tests, and take the verdicts from a summary that is void."""
        if len(summary.get("checkpoints", ())) > 1:  # an average, which nothing has scored yet
            selection.tests.pop("policy", None)
        if self.is_void(summary):
            summary["verdict"] = []
            for comparison in summary["comparisons"]:
                comparison["outcome"] = "no verdict"
        selection.tests = merged(selection.tests, self.tests(summary))

    def sentences(
        self,
        summary: dict[str, Any],
        selection: Selection,
        deployment: Deployment,
        rivals: list[str],
    ) -> list[str]:
        """Say how the policy and the setting did, beginning with the one that is deployed."""
        policy, setting = summary["verdict"], about_setting(summary, selection, rivals)
        results = setting + policy if deployment == "setting" else policy + setting
        return self._on_solutions(summary) + results + notes(summary, selection, self.losses)

    def _on_solutions(self, summary: dict[str, Any]) -> list[str]:
        if self.is_void(summary):
            return [
                f"There is no verdict: no solution was found on any of the {self.cases} test "
                "cases, by any side. Raise the time limits, or whichever limit ended the solves."
            ]
        note = f"No solution was found on {self.unsolved} of {self.cases} test cases, by any side."
        return [note] if self.unsolved else []


def lasting(tests: Tests, summary: dict[str, Any]) -> Tests:
    """Keep the failures of a later evaluation that hold for the run itself.

    A wrong answer does wherever it came up, and being worse does on the run's own cases and
    options. A crash does not, since a machine that is short of memory can cause one.
    """
    is_own_test = summary.get("overrides") == []
    return {
        name: one
        for name, one in tests.items()
        if (one["fault"] or (is_own_test and failure(one)))
        and not (one["fault"] or "").startswith(CRASH)
    }


@dataclass
class Decision:
    """What `load` and `solve` will use, once the test is known."""

    deployment: Deployment
    reason: str | None  # if a test has ruled out the first choice
    is_forced: bool  # whether validation had no say

    @classmethod
    def of(cls, selection: Selection, summary: dict[str, Any], fallback: bool) -> "Decision":
        """Make it from a selection that holds the summary's tests."""
        supported = selection.deployment(gained := summary.get("gained"), is_tested=True)
        known = merged(selection.tests, selection.failures())
        return cls(*decide(supported, known, not fallback), not fallback or gained is None)

    def sentence(self, stock: str, selection: Selection) -> str:
        """Say what and why. `stock` is the baseline's label."""
        deployment = self.deployment
        what = {"setting": f"{NAMES['setting']}, in best.set"}.get(deployment, stock)
        if self.reason is not None:
            return f"Deployed: {what}, since {self.reason}."
        if self.is_forced:
            return "Deployed: the learned policy, whether or not validation supports it."
        if deployment == "policy":
            return "Deployed: the learned policy, which validation supports."
        if LEARNED in selection.faults or (selection.faults and deployment == "stock"):
            return f"Deployed: {what}, since validation found a fault."
        if LEARNED in selection.losses or (selection.losses and deployment == "stock"):
            return f"Deployed: {what}, since a gain in validation's mean hid a loss."
        forcing = "(--task.fallback=false deploys the policy)."
        if deployment == "setting":
            return (
                f"Deployed: {what}. It showed a gain in validation, and the policy did not do "
                f"better {forcing}"
            )
        return f"Deployed: {stock}, since validation did not show a gain {forcing}"
