"""The columns that tell a table's rows apart."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lit_rl.tasks.joinorder.sql.query import Table

# An index is a key if it holds at every moment, for all rows that the table's name stands for, and
# by the equality that its columns are sorted with. From version 18, NOT NULL may be NOT VALID.
_KEYS = """
SELECT c.oid,
  ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND attnotnull
    AND NOT EXISTS (SELECT FROM pg_constraint
      WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated AND conkey[1] = attnum)),
  ARRAY(SELECT json_agg(attname)::text
    FROM pg_index CROSS JOIN generate_series(0, indnkeyatts - 1) AS n
    LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[n]
      AND attcollation = indcollation[n]
      AND (SELECT opcdefault AND NOT EXISTS (SELECT FROM pg_opclass own WHERE own.opcdefault
          AND own.opcmethod = o.opcmethod AND own.opcintype = atttypid AND own.oid <> o.oid)
        FROM pg_opclass o WHERE o.oid = indclass[n])
    WHERE indrelid = c.oid AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL
    GROUP BY indexrelid HAVING every(attname IS NOT NULL))
FROM pg_class c WHERE c.oid = ANY (%s::oid[])
  AND (relkind = 'p' OR NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid))
"""


def with_keys(cursor: Any, tables: Mapping[str, Table], ids: Mapping[str, int]) -> dict[str, Table]:
    """Return the tables with their unique keys and NOT NULL columns."""
    cursor.execute(_KEYS, [sorted({*ids.values()})])
    found: dict[int, dict[str, Any]] = {}
    for oid, not_null, keys in cursor.fetchall():
        # Not by the driver, to which an application may have given a reader of its own.
        unique_keys = tuple(tuple(json.loads(key)) for key in keys)
        found[oid] = {"unique_keys": unique_keys, "not_null": tuple(not_null)}
    return {name: replace(table, **found.get(ids[name], {})) for name, table in tables.items()}


def with_primary_key_alone(table: Table) -> Table:
    """Return a table with no other key and no other NOT NULL column than its primary key's."""
    key = table.primary_key
    return replace(table, unique_keys=(key,) if key else (), not_null=key)
