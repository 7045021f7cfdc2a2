"""The SCIP parameters that the user gave, and the fixed settings that go on top of them."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from lit_rl.task import Contender
from lit_rl.tasks.cutsel.instances.reading import checked_parameters, read_settings
from lit_rl.tasks.cutsel.options import Options
from lit_rl.tasks.cutsel.runtime.component import Freedom
from lit_rl.tasks.cutsel.runtime.parameters import EMPHASES, Parameters
from lit_rl.tasks.cutsel.training.solving import own_parameters
from lit_rl.tasks.cutsel.tuning.candidates import read_rival
from lit_rl.tasks.cutsel.tuning.fixed import STOCK, Fixed, fixed_setting
from lit_rl.tasks.cutsel.tuning.table import freedom_of, without


class Given:
    """What holds for every side of a comparison.

    Args:
        earlier: The state of a run that is resumed or evaluated. Its files are not read again,
            since they may have changed or gone.
    """

    def __init__(self, options: Options, earlier: dict[str, Any]) -> None:
        self._options, self._file = options, options.portable_options()["settings"]
        self._settings: Parameters = {}
        if earlier and self._file == earlier["settings_file"]:
            self._settings = earlier["settings"]
        elif self._file is not None:
            self._settings = read_settings(Path(self._file))
        self._on_top = checked_parameters(options.parameters, "task.parameters")
        self._has_own = bool(self._settings | self._on_top)
        if options.deadline_s is not None:
            self._on_top["limits/time"] = float(options.deadline_s)
        self.parameters = self._settings | self._on_top
        self.rivals: dict[str, Parameters] = {}  # by file
        self.function_sets_parameters = False  # going by one model of each split

    @property
    def untouchable(self) -> Parameters:
        """What no choice, preset or rival may set."""
        return self._set_by_function | self.parameters

    @cached_property
    def freedom(self) -> Freedom:
        """What is left to the components."""
        options = self._options
        freedom = freedom_of(options.groups, options.frozen_groups, self.untouchable)
        return replace(freedom, for_deadline=options.deadline_s is not None)

    def read_rivals(self, known: dict[str, Parameters]) -> None:
        """Read the files of `rival_settings`, but for those that are known."""
        for file in self._options.portable_options()["rival_settings"]:
            is_known = file in known
            self.rivals[file] = (
                known[file] if is_known else read_rival(Path(file), self.untouchable)
            )

    def stock(self) -> Contender:
        """Return the first baseline."""
        is_given = self._has_own or self.function_sets_parameters
        return Fixed("SCIP with the given settings" if is_given else "stock SCIP").contender(STOCK)

    def named(self, name: str) -> Fixed:
        """Return a named setting. Only one that limits rounds may override the task's settings."""
        fixed, taken = fixed_setting(name), set(self._set_by_function)
        if name in EMPHASES:
            taken = set(self.freedom.reserved)
        return replace(fixed, parameters=without(fixed.parameters, taken))

    def entrants(self) -> dict[str, Fixed]:
        """Return the settings that race against those that a run finds."""
        named = {name: self.named(name) for name in self._options.fixed_settings or EMPHASES}
        return named | {file: Fixed(Path(file).name, one) for file, one in self.rivals.items()}

    def state_dict(self) -> dict[str, Any]:
        """Return its part of the task's state."""
        return {
            "settings_file": self._file,
            "settings": self._settings,
            "parameters": self._on_top,
            "rivals": self.rivals,
        }

    @cached_property
    def _set_by_function(self) -> Parameters:
        """The parameters that a `module:function` sets, going by one of its models."""
        first = self._options._sources().first_built()
        return {} if first is None else own_parameters(first)
