"""Loading a folder of `schema.sql` and CSV files into the private server."""

import hashlib
import re
from pathlib import Path
from typing import Any

import psycopg2
from pglast import ast, parse_sql
from pglast.enums import AlterTableType
from pglast.parser import ParseError
from psycopg2 import sql

from lit_rl.errors import InputError, require
from lit_rl.files import digest, read_text
from lit_rl.tasks.joinorder.db.csv_files import Target, copy
from lit_rl.tasks.joinorder.db.session import cause
from lit_rl.tasks.joinorder.sql.text import split_statements

_SUFFIX = re.compile(r"\.csv(\.gz)?$", re.IGNORECASE)
_TABLES = """
SELECT n.nspname, c.relname, json_object_agg(a.attname, t.typcategory = 'S' ORDER BY a.attnum)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
JOIN pg_type t ON t.oid = a.atttypid
WHERE c.relkind IN ('r', 'p') AND n.nspname NOT IN ('pg_catalog', 'information_schema')
GROUP BY 1, 2 ORDER BY n.nspname = 'public'
"""


class Folder:
    """A database as files: `schema.sql`, and `TABLE.csv` or `SCHEMA.TABLE.csv`, gzipped or not."""

    def __init__(self, path: Path) -> None:
        require(path.is_dir(), f"task.load: {path} is not a folder")
        self._schema = path / "schema.sql"
        require(self._schema.is_file(), f"task.load: {path} has no schema.sql")
        self._files = sorted(
            f for f in path.iterdir() if _SUFFIX.search(f.name) and not f.name.startswith(".")
        )

    def key(self) -> str:
        """Hash the files' names and contents."""
        hashes = []
        for path in [self._schema, *self._files]:
            try:
                with path.open("rb") as file:
                    hashes.append([path.name, hashlib.file_digest(file, "sha256").hexdigest()])
            except OSError as error:
                raise InputError(f"{path}: {error.strerror}") from None
        return digest(hashes)

    def load(self, connection: Any) -> None:
        """Make the tables, copy the rows, and only then build the indexes, which is quicker."""
        print(f"Loading {self._schema.parent} into a private PostgreSQL.", flush=True)
        cursor, (early, late) = connection.cursor(), self._statements()
        self._execute(cursor, early)
        cursor.execute("SET session_replication_role = replica")  # so any order suits foreign keys
        cursor.execute(_TABLES)
        tables = {}
        for schema, name, is_text in cursor.fetchall():
            for known_as in (name.lower(), name, f"{schema}.{name}"):
                tables[known_as] = Target(sql.Identifier(schema, name), is_text)
        filled: dict[str, Path] = {}
        for path in self._files:
            stem = _SUFFIX.sub("", path.name)
            if (found := tables.get(stem) or tables.get(stem.lower())) is None:
                raise InputError(f"{path}: schema.sql makes no table {stem}")
            first = filled.setdefault(repr(found.name), path)
            require(first == path, f"{first} and {path} are for the same table")
            copy(cursor, path, found)
        self._execute(cursor, late)

    def _statements(self) -> tuple[list[tuple[int, str]], list[tuple[int, str]]]:
        early, late = [], []
        for line, statement in split_statements(read_text(self._schema)):
            try:
                node = parse_sql(statement)[0].stmt
            except ParseError as error:
                raise InputError(f"{self._schema}:{line}: {error.args[0]}") from None
            if _needs_rows(node):
                late.append((line, statement))
            elif not _is_about_roles(node):
                early.append((line, statement))
        return early, late

    def _execute(self, cursor: Any, statements: list[tuple[int, str]]) -> None:
        for line, statement in statements:
            try:
                cursor.execute(statement)
            except psycopg2.Error as error:
                raise InputError(f"{self._schema}:{line}: {cause(error)}") from None


def _needs_rows(node: ast.Node) -> bool:
    is_plain_index = isinstance(node, ast.IndexStmt) and not node.unique  # no key depends on it
    return is_plain_index or isinstance(node, ast.RefreshMatViewStmt)


def _is_about_roles(node: ast.Node) -> bool:
    """A dump names roles that the private server does not have."""
    if isinstance(node, ast.AlterTableStmt):
        return all(command.subtype == AlterTableType.AT_ChangeOwner for command in node.cmds or ())
    return isinstance(node, ast.AlterOwnerStmt | ast.GrantStmt | ast.AlterDefaultPrivilegesStmt)
