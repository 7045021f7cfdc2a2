"""Loading a folder of `schema.sql` and CSV files into the private server."""

import hashlib
import re
import tempfile
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import psycopg2
from psycopg2.extensions import encodings

from lit_rl.errors import InputError, require
from lit_rl.tasks.joinorder.db.csv_files import copy
from lit_rl.tasks.joinorder.db.csv_format import CsvFormat
from lit_rl.tasks.joinorder.db.csv_header import Column
from lit_rl.tasks.joinorder.db.schema_file import SchemaFile
from lit_rl.tasks.joinorder.db.session import cause
from lit_rl.utils.files import digest, visible_files
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)
_LOADER_VERSION = 8  # raise it with any change to what the same files give
_SUFFIX = re.compile(r"\.(csv|tsv|tbl|txt)(\.gz)?$", re.IGNORECASE)
_TABLES = """
WITH RECURSIVE parts (whole, part) AS (
  SELECT oid, greatest(typelem, typbasetype) FROM pg_type
  UNION SELECT rngtypid, rngsubtype FROM pg_range
  UNION SELECT t.oid, atttypid FROM pg_type t JOIN pg_attribute ON attrelid = typrelid
), dated AS (
  SELECT oid FROM pg_type WHERE typname ~ '^(date|timestamp(tz)?|(date|ts|tstz)multirange)$'
  UNION SELECT whole FROM parts JOIN dated ON part = oid)
SELECT n.nspname, c.relname, format('%I.%I', n.nspname, c.relname), c.relkind, json_agg(
  json_build_array(a.attname, CASE WHEN t.oid IN (TABLE dated) THEN 'D' ELSE t.typcategory END,
    a.attgenerated <> '', a.attnotnull) ORDER BY a.attnum)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
JOIN pg_type t ON t.oid = a.atttypid
WHERE c.relkind IN ('r', 'p', 'm') AND n.nspname NOT IN ('pg_catalog', 'information_schema')
GROUP BY c.oid, 1, 2, 4 ORDER BY c.oid
"""
_READ = """
SELECT oid::regclass::text FROM pg_class
WHERE relnamespace::regnamespace || '.' || relname = ANY (%s::text[])
  AND relkind IN ('r', 'p', 'm') AND relispopulated ORDER BY 1
"""


class _Target(NamedTuple):
    schema: str
    name: str
    quoted: str
    kind: str  # pg_class.relkind
    columns: list[Column]

    def __str__(self) -> str:
        return self.quoted.removeprefix("public.")


class Folder:
    """A database as files: `schema.sql`, and `TABLE.csv` or `SCHEMA.TABLE.csv`, gzipped or not."""

    def __init__(self, path: Path, csv: CsvFormat) -> None:
        require(path.is_dir(), f"task.load: {path} is not a folder")
        require((path / "schema.sql").is_file(), f"task.load: {path} has no schema.sql")
        self._path, self._csv, self._schema = path, csv, SchemaFile(path / "schema.sql")
        names = self._schema.table_names()
        self._files = [
            file
            for file in visible_files(path)
            if _SUFFIX.search(file.name)
            if self._is_main(file) or _stem(file).lower().rpartition(".")[2] in names
        ]

    def key(self) -> str:
        """Hash the files' names and contents, and how they are read."""
        hashes = []
        for path in [self._schema.path, *self._files]:
            try:
                with path.open("rb") as file:
                    content = hashlib.file_digest(file, "sha256").hexdigest()
            except OSError as error:
                raise InputError(f"{path}: {error.strerror}") from None
            hashes.append([str(path.relative_to(self._path)), content])
        return digest(_LOADER_VERSION, asdict(self._csv), hashes)

    def load(self, connection: Any) -> None:
        """Make the tables, copy the rows, and say how many each table got."""
        log.info(f"Loading {self._path} into a private PostgreSQL.")
        cursor = connection.cursor()
        self._schema.before_rows(cursor)
        cursor.execute("SET session_replication_role = replica")  # so any order suits foreign keys
        cursor.execute(_TABLES)
        targets = [
            _Target(schema, name, quoted, kind, [Column(*column) for column in columns])
            for schema, name, quoted, kind, columns in cursor.fetchall()
        ]
        tables = [target for target in targets if target.kind != "m"]
        self._fill(cursor, tables)
        self._schema.after_rows(cursor)
        for view in (target for target in targets if target.kind == "m"):
            try:
                cursor.execute(f"REFRESH MATERIALIZED VIEW {view.quoted}")
                log.info(f"  {view}: {_rows(_count(cursor, view))}, refreshed")
            except psycopg2.Error as error:
                log.info(f"  {view} could not be refreshed: {cause(error)}")

    def _fill(self, cursor: Any, tables: list[_Target]) -> None:
        files, csv, copied = self._assign(tables), self._format(cursor), {}
        cursor.execute("SHOW data_directory")  # a disk with room, and cleared after a crash
        with tempfile.TemporaryDirectory(dir=Path(cursor.fetchone()[0]).parent) as scratch:
            for table in tables:
                if path := files.get(table.quoted):
                    count, notes = copy(cursor, path, table.quoted, table.columns, csv, scratch)
                    copied[table.quoted] = count
                    source = f"{_rows(count)} from {path.relative_to(self._path)}"
                    log.info(f"  {table}: {'; '.join([source, *notes])}")
        for table in tables:
            if table.quoted not in files:
                log.info(f"  {table}: {_rows(_count(cursor, table))}, and no file")
        _require_one_source(cursor, {name: files[name] for name in copied if copied[name]})

    def _format(self, cursor: Any) -> CsvFormat:
        """Let `schema.sql` state what the options do not, as it would to psql's `\\copy`."""
        csv, encoding = self._csv, self._schema.setting("client_encoding") or "UTF8"
        encoding = encodings.get(re.sub(r"\W|_", "", encoding).upper(), encoding)
        if csv.encoding is None and encoding not in ("utf_8", "ascii"):
            log.info(f"  The files are read as {encoding}, as schema.sql says (task.csv.encoding).")
            csv = replace(csv, encoding=encoding)
        if csv.date_order is not None:
            cursor.execute("SELECT set_config('DateStyle', %s, false)", [f"ISO, {csv.date_order}"])
        elif self._schema.setting("datestyle"):
            cursor.execute("SHOW DateStyle")
            csv = replace(csv, date_order=cursor.fetchone()[0][-3:].lower())
        return csv

    def _assign(self, tables: list[_Target]) -> dict[str, Path]:
        """Give each table its file. A `.csv` beside `schema.sql` comes before any other."""
        files: dict[str, Path] = {}
        for path in sorted(self._files, key=lambda path: not self._is_main(path)):
            found = _tables_for(path, path.parent != self._path, tables)
            stem = _stem(path)
            require(found or not self._is_main(path), f"{path}: schema.sql makes no table {stem}")
            require(len(found) < 2, f"{path}: several schemas have a {stem}: name it SCHEMA.{stem}")
            first = files.setdefault(found[0].quoted, path) if found else path
            is_rival = first != path and self._is_main(first) == self._is_main(path)
            require(not is_rival, f"{first} and {path} are for the same table")
        return files

    def _is_main(self, path: Path) -> bool:
        return path.parent == self._path and path.name.lower().endswith((".csv", ".csv.gz"))


def require_rows(cursor: Any, full_names: Iterable[str]) -> None:
    """Name the empty ones among the tables that the queries read, and stop if all are."""
    cursor.execute(_READ, [sorted(set(full_names))])
    tables, empty = [name for (name,) in cursor.fetchall()], []
    for table in tables:
        cursor.execute(f"SELECT FROM {table} LIMIT 1")
        if not cursor.rowcount:
            empty.append(table)
    if empty:
        require(
            len(empty) < len(tables),
            f"task.load: every table that the queries read is empty ({', '.join(empty)}): "
            "each needs its rows in a TABLE.csv",
        )
        log.info(f"The queries read tables that are empty: {', '.join(empty)}.")


def _stem(path: Path) -> str:
    return _SUFFIX.sub("", path.name)


def _tables_for(path: Path, in_subfolder: bool, tables: list[_Target]) -> list[_Target]:
    """Return the best matches: with the schema, in `public` or anywhere; by exact case first."""
    stem = _stem(path)
    wanted = [stem, f"public.{stem}"]
    if in_subfolder:
        wanted.insert(0, f"{path.parent.name}.{stem}")
    for spell in (str, str.lower):
        for name in map(spell, wanted):
            if found := [t for t in tables if spell(f"{t.schema}.{t.name}") == name]:
                return found
        if found := [table for table in tables if spell(table.name) == spell(stem)]:
            return found
    return []


def _require_one_source(cursor: Any, files: dict[str, Path]) -> None:
    """An export of every table has a partition's rows twice: its own, and its parent's."""
    for table, path in files.items():
        cursor.execute(
            "SELECT name FROM unnest(%s::text[]) AS name WHERE name <> %s "
            "AND name::regclass IN (SELECT pg_partition_ancestors(%s::regclass))",
            [list(files), table, table],
        )
        for (parent,) in cursor.fetchall():
            raise InputError(
                f"{path} is for a partition of the table that {files[parent]} fills, "
                "so its rows could count twice: keep one of them"
            )


def _count(cursor: Any, table: _Target) -> int:
    cursor.execute(f"SELECT count(*) FROM {table.quoted}")
    return cursor.fetchone()[0]


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
