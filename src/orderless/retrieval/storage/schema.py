"""The tables of each format version. A new index runs the same statements as a migrated one."""

import sqlite3
from contextlib import closing
from functools import cache

from orderless.retrieval.storage.damage import DamageError
from orderless.retrieval.storage.descriptor_table import DescriptorTable
from orderless.retrieval.storage.image_table import ImageTable

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"ordx")

_STATEMENTS_BY_VERSION = {
    1: (
        "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        """CREATE TABLE images (key INTEGER PRIMARY KEY AUTOINCREMENT, id NOT NULL UNIQUE,
            path BLOB, stamp TEXT, n_features INTEGER NOT NULL,
            x REAL NOT NULL, y REAL NOT NULL, step REAL NOT NULL)""",
        """CREATE TABLE files (first_key INTEGER PRIMARY KEY, name TEXT NOT NULL, layout TEXT,
            checksum INTEGER)""",
        "CREATE TABLE removed (key INTEGER PRIMARY KEY)",
        """CREATE TABLE kept (key INTEGER PRIMARY KEY, descriptors BLOB NOT NULL,
            frames BLOB NOT NULL)""",
        "CREATE INDEX by_path ON images (path) WHERE path IS NOT NULL",
        f"PRAGMA application_id = {APPLICATION_ID}",
    ),
    2: (
        "ALTER TABLE images ADD COLUMN digest BLOB",
        "ALTER TABLE images ADD COLUMN file_id TEXT",
        "ALTER TABLE images ADD COLUMN directory_id TEXT",
        "ALTER TABLE images ADD COLUMN is_path_id INTEGER",
        "ALTER TABLE images ADD COLUMN checksum INTEGER",
        "ALTER TABLE kept ADD COLUMN checksum INTEGER",
        "CREATE INDEX by_digest ON images (digest, stamp) WHERE path IS NOT NULL",
        "CREATE INDEX by_file_id ON images (file_id) WHERE file_id IS NOT NULL",
    ),
}
_STRUCTURE_QUERY = """
    SELECT object.type, object.name, object.tbl_name,
        cid, field.name, field.type, "notnull", dflt_value, pk
    FROM sqlite_master AS object LEFT JOIN pragma_table_info(object.name) AS field
    WHERE object.name NOT LIKE 'sqlite_stat%'"""


def migrate_schema(connection: sqlite3.Connection, version: int) -> None:
    """Migrate a database from `version`, which is 0 if it is empty, to `FORMAT_VERSION`."""
    # Damaged rows must not receive valid checksums.
    (report,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
    if report != "ok":
        raise DamageError(" ".join(report.split()))
    _run_statements(connection, version, FORMAT_VERSION)
    ImageTable(connection).add_checksums()
    DescriptorTable(connection).add_checksums()
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def verify_schema(connection: sqlite3.Connection, version: int) -> None:
    """Compare the tables with those of `version`.

    After this check, an error such as "no such column" is a bug in a query, not damage.
    """
    is_supported = version in _STATEMENTS_BY_VERSION
    if not is_supported or _read_structure(connection, version) != _build_structure(version):
        raise DamageError(f"its tables are not those of format version {version}")


@cache
def _build_structure(version: int) -> set[tuple[object, ...]]:
    with closing(sqlite3.connect(":memory:")) as connection:
        _run_statements(connection, 0, version)
        return _read_structure(connection, version)


def _read_structure(connection: sqlite3.Connection, version: int) -> set[tuple[object, ...]]:
    structure = set(connection.execute(_STRUCTURE_QUERY))
    if version == 1:
        # Migration edits this text. Afterwards it depends on the SQLite version that did so.
        rows = connection.execute("SELECT sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%'")
        structure |= {tuple(str(text).split()) for (text,) in rows}
    return structure


def _run_statements(connection: sqlite3.Connection, old_version: int, new_version: int) -> None:
    for version in range(old_version + 1, new_version + 1):
        for statement in _STATEMENTS_BY_VERSION[version]:
            connection.execute(statement)
