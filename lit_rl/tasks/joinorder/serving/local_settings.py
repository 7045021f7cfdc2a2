"""SQL that changes planner settings for one statement, and puts them back.

Every setting is local to a transaction, so none can outlast an error or reach a pooler's next
client.
"""

from collections.abc import Mapping

from lit_rl.tasks.joinorder.sql.forcing import Forced


def self_restoring(forced: Forced, is_saved: bool = False) -> str:
    """Write a statement that gives the rows, and restores the settings once it is planned.

    PostgreSQL gives no parallel workers to a statement that does so.
    """
    calls = restoring(forced.settings, is_saved)
    return f"SELECT * FROM (\n{forced.text}\n) AS planned OFFSET num_nulls({calls});"


def saving(settings: Mapping[str, str]) -> str:
    """Write a call that saves the settings."""
    values = ", ".join(f"current_setting('{name}')" for name in settings)
    return f"\n  set_config('lit_rl.saved', concat_ws(' ', {values}), true)"


def changing(settings: Mapping[str, str], saves: bool = True) -> str:
    """Write calls that change the settings, having saved them unless that is of no use."""
    calls = [f"\n  set_config('{name}', '{value}', true)" for name, value in settings.items()]
    return ",".join([saving(settings), *calls] if saves else calls)


def restoring(settings: Mapping[str, str], is_saved: bool = False) -> str:
    """Write calls that put the settings back.

    Args:
        is_saved: Whether they are sure to run in the transaction that saved them. In a later one,
            what was saved is empty or unknown.
    """
    calls = []
    for number, name in enumerate(settings, 1):
        value = f"split_part(current_setting('lit_rl.saved', true), ' ', {number})"
        if not is_saved:
            value = f"coalesce(nullif({value}, ''), current_setting('{name}'))"
        calls.append(f"\n  set_config('{name}', {value}, true)")
    return ",".join(calls)
