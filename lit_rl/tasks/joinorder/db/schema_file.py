"""Running what a private copy needs of a `schema.sql`, such as `pg_dump --schema-only` writes."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psycopg2
from pglast import ast, parse_sql
from pglast.enums import AlterTableType, ObjectType, TransactionStmtKind
from pglast.parser import ParseError
from pglast.stream import RawStream

from lit_rl.errors import InputError, require
from lit_rl.tasks.joinorder.db.session import cause
from lit_rl.tasks.joinorder.sql.limits import MOST_LEVELS, depth
from lit_rl.tasks.joinorder.sql.statement import walk
from lit_rl.tasks.joinorder.sql.text import split_statements, tokens
from lit_rl.utils.files import read_text
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)
# These concern roles, other servers, files or the whole cluster. Views are refreshed in any case.
_NOT_NEEDED = (
    *(ast.CreateRoleStmt, ast.AlterRoleStmt, ast.DropRoleStmt, ast.GrantRoleStmt, ast.GrantStmt),
    *(ast.AlterOwnerStmt, ast.AlterDefaultPrivilegesStmt, ast.CreateUserMappingStmt),
    *(ast.CreatePolicyStmt, ast.AlterPolicyStmt, ast.SecLabelStmt, ast.CommentStmt),
    *(ast.CreatePublicationStmt, ast.AlterPublicationStmt),
    *(ast.CreateSubscriptionStmt, ast.AlterSubscriptionStmt),
    *(ast.CreatedbStmt, ast.DropdbStmt, ast.AlterDatabaseStmt, ast.CreateTableSpaceStmt),
    *(ast.CreateEventTrigStmt, ast.AlterEventTrigStmt, ast.RefreshMatViewStmt),
)
_NEEDLESS_SETTING = re.compile(
    r"role|session_authorization|client_encoding|default_tablespace|default_with_oids|\w+_timeout"
)
_NEEDLESS_CHANGES = {
    AlterTableType.AT_ChangeOwner,
    AlterTableType.AT_ClusterOn,
    AlterTableType.AT_ReplicaIdentity,
    AlterTableType.AT_SetTableSpace,
}
_BEGINS = TransactionStmtKind.TRANS_STMT_BEGIN, TransactionStmtKind.TRANS_STMT_START
# Without one of these the tables would not be the user's, so its failure ends the load.
_VITAL = (
    *(ast.CreateStmt, ast.IndexStmt, ast.RenameStmt, ast.DoStmt),
    *(ast.InsertStmt, ast.UpdateStmt, ast.DeleteStmt, ast.CopyStmt),
)
_VITAL_CHANGES = {
    AlterTableType.AT_AddColumn,
    AlterTableType.AT_DropColumn,
    AlterTableType.AT_AlterColumnType,
    AlterTableType.AT_AddConstraint,
    AlterTableType.AT_AddInherit,
    AlterTableType.AT_AttachPartition,
}
_TABLESPACES: dict[type, str] = {
    ast.CreateStmt: "tablespacename",
    ast.IndexStmt: "tableSpace",
    ast.Constraint: "indexspace",
    ast.IntoClause: "tableSpaceName",
}
# Functions that name tables without their schema would fail under it.
_NO_SEARCH_PATH = "SELECT pg_catalog.set_config('search_path', '', false)"
_MOST_PIECES = 1000  # statements in the body of one function or rule


class _Statement(NamedTuple):
    line: int
    text: str
    node: ast.Node


class SchemaFile:
    """Its statements run in their order, but plain indexes wait for the rows, which is quicker."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            text = read_text(path)
        except InputError as error:
            advice = " (pg_dump needs --format=plain --encoding=UTF8)"
            raise InputError(f"{error}{advice if 'UTF-8' in str(error) else ''}") from None
        self._statements = list(self._parse(text))
        self._late: list[tuple[str, _Statement]] = []  # each with its search path
        version = re.search(r"^-- Dumped from database version (\d+)", text, re.M)
        self._version = int(version[1]) if version else 0

    def table_names(self) -> set[str]:
        """Return the names of the tables that it creates, in lower case and without schemas."""
        nodes = (statement.node for statement in self._statements)
        return {node.relation.relname.lower() for node in nodes if isinstance(node, ast.CreateStmt)}

    def setting(self, name: str) -> str | None:
        """Return the last value that a SET gives a parameter."""
        for _, _, node in reversed(self._statements):
            if isinstance(node, ast.VariableSetStmt) and (node.name or "").lower() == name:
                return ",".join(RawStream()(value).strip("'") for value in node.args or ()) or None
        return None

    def before_rows(self, cursor: Any) -> None:
        """Make all but the plain indexes and the NOT VALID constraints."""
        self._late = []
        late_indexes: set[str] = set()
        for statement in self._statements:
            if not _is_needed(statement):
                continue
            if not _can_wait(node := statement.node, late_indexes):
                self._execute(cursor, statement)
                continue
            if isinstance(node, ast.IndexStmt):
                late_indexes.add(node.idxname)
            cursor.execute("SHOW search_path")
            self._late.append((cursor.fetchone()[0], statement))

    def after_rows(self, cursor: Any) -> None:
        """Make what has waited."""
        for search_path, statement in self._late:
            cursor.execute("SELECT set_config('search_path', %s, false)", [search_path])
            self._execute(cursor, statement)

    def _parse(self, text: str) -> Iterator[_Statement]:
        pieces: list[tuple[int, str]] = []  # a body, as of BEGIN ATOMIC, holds semicolons
        found = split_statements(text)
        for piece in found:
            pieces.append(piece)
            line, statement = pieces[0][0], ";\n".join(part for _, part in pieces)
            try:
                is_safe = len(statement) <= MOST_LEVELS or depth(tokens(statement)) <= MOST_LEVELS
                require(is_safe, f"{self.path}:{line}: it is nested over {MOST_LEVELS:,} deep")
                node = parse_sql(statement)[0].stmt
            except ParseError as error:
                is_open = error.args[0].endswith("end of input") and len(pieces) < _MOST_PIECES
                if is_open and piece is not found[-1]:
                    continue
                raise InputError(f"{self.path}:{line}: {error.args[0][:200]}") from None
            require(
                not isinstance(node, ast.CopyStmt) or node.filename,
                f"{self.path}:{line}: it holds rows: use pg_dump --schema-only, or --inserts",
            )
            pieces = []
            yield _Statement(line, statement, node)

    def _execute(self, cursor: Any, statement: _Statement) -> None:
        try:
            cursor.execute(_for_this_server(statement, cursor.connection.info.dbname))
        except psycopg2.Error as error:
            message = f"{self.path}:{statement.line}: {cause(error)}"
            if not self._ends_load(statement.node) and not cursor.connection.closed:
                log.info(f"  left out {message}")
                return
            if self._version > (own := cursor.connection.server_version // 10_000):
                message += (
                    f" (the dump is of PostgreSQL {self._version}, and the private server is "
                    f"{own}: name a newer one's programs in LIT_RL_POSTGRES_BIN)"
                )
            raise InputError(message) from None

    def _ends_load(self, node: ast.Node) -> bool:
        """A materialised view may be left out, and its indexes then go with it."""
        if isinstance(node, ast.AlterTableStmt):
            return any(command.subtype in _VITAL_CHANGES for command in node.cmds)
        nodes = (statement.node for statement in self._statements)
        views = {one.into.rel.relname for one in nodes if isinstance(one, ast.CreateTableAsStmt)}
        is_of_view = isinstance(node, ast.IndexStmt) and node.relation.relname in views
        return isinstance(node, _VITAL) and not is_of_view


def _is_needed(statement: _Statement) -> bool:
    node = statement.node
    if isinstance(node, ast.VariableSetStmt):
        return not _NEEDLESS_SETTING.fullmatch(node.name or "")
    if isinstance(node, ast.AlterTableStmt):
        return any(command.subtype not in _NEEDLESS_CHANGES for command in node.cmds)
    if isinstance(node, ast.TransactionStmt):  # in one, any failure would be the end
        return node.kind not in _BEGINS
    return not isinstance(node, _NOT_NEEDED) and statement.text != _NO_SEARCH_PATH


def _can_wait(node: ast.Node, late_indexes: set[str]) -> bool:
    """No key depends on a plain index or a NOT VALID constraint. What names one must wait too."""
    if isinstance(node, ast.IndexStmt):
        return not node.unique
    if isinstance(node, ast.AlterTableStmt | ast.RenameStmt) and node.relation is not None:
        commands = getattr(node, "cmds", ())
        return node.relation.relname in late_indexes or (
            bool(commands) and all(map(_spares_old_rows, commands))
        )
    if isinstance(node, ast.AlterDomainStmt):
        return bool(getattr(node.def_, "skip_validation", False))
    if isinstance(node, ast.DropStmt) and node.removeType == ObjectType.OBJECT_INDEX:
        return any(name[-1].sval in late_indexes for name in node.objects)
    return isinstance(node, ast.ClusterStmt)


def _spares_old_rows(command: Any) -> bool:
    """The original's rows need not meet a NOT VALID constraint, but COPY would test them."""
    is_validation = command.subtype == AlterTableType.AT_ValidateConstraint
    return is_validation or bool(getattr(command.def_, "skip_validation", False))


def _for_this_server(statement: _Statement, database: str) -> str:
    """Take out the names of a role, a database or a tablespace that only the original has."""
    node = statement.node
    if isinstance(node, ast.CreateSchemaStmt) and not node.schemaElts:
        node.schemaname = node.schemaname or node.authrole.rolename
        node.authrole, node.if_not_exists = None, True
    elif isinstance(node, ast.AlterDatabaseSetStmt) and node.setstmt.name == "search_path":
        node.dbname = database
    elif placed := [one for one in walk(node) if _has_tablespace(one)]:
        for one in placed:
            setattr(one, _TABLESPACES[type(one)], None)
    else:
        return statement.text
    return RawStream()(node)


def _has_tablespace(node: ast.Node) -> bool:
    return type(node) in _TABLESPACES and getattr(node, _TABLESPACES[type(node)]) is not None
