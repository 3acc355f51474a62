"""A transaction on an index: its tables, and the operations that span several of them."""

import sqlite3

from orderless._runtime.errors import describe_newer_format
from orderless.retrieval.scoring.inverted_file import Snapshot
from orderless.retrieval.storage.array_store import ArrayStore
from orderless.retrieval.storage.connection import AccessError, get_error_code
from orderless.retrieval.storage.damage import DamageError
from orderless.retrieval.storage.descriptor_table import DescriptorTable
from orderless.retrieval.storage.file_table import FileTable
from orderless.retrieval.storage.grid_table import GridTable
from orderless.retrieval.storage.image_table import ImageTable
from orderless.retrieval.storage.schema import APPLICATION_ID, FORMAT_VERSION, verify_schema
from orderless.retrieval.storage.settings_table import SettingsTable

DATABASE_FILE_NAME = "index.sqlite"

_VERSION_QUERY = (
    "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
)
# One row, as fetching each row releases and reacquires the GIL.
_COMMIT_ID_QUERY = (
    "SELECT value, (SELECT group_concat(name) FROM files) FROM settings WHERE name = 'commits'"
)


class Transaction:
    """Valid only inside the `with` block of the `Database` method that opened it."""

    def __init__(self, connection: sqlite3.Connection, store: ArrayStore) -> None:
        self._connection = connection
        self._store = store
        self.settings = SettingsTable(connection)
        self.images = ImageTable(connection)
        self.descriptors = DescriptorTable(connection)
        self.grids = GridTable(connection)
        self.files = FileTable(connection, store)

    def read_format_version(self) -> int:
        """Return the format version, or 0 if the database is empty."""
        # The query is valid in any database, and is the first to make SQLite parse the schema.
        try:
            row = self._connection.execute(_VERSION_QUERY).fetchone()
        except UnicodeDecodeError as error:  # SQLite's message quotes the malformed schema.
            raise DamageError("its schema is malformed") from error
        except sqlite3.OperationalError as error:
            if get_error_code(error) != sqlite3.SQLITE_ERROR:
                raise
            raise DamageError(str(error)) from error
        application_id, version, table_count = row
        if not table_count:
            # An interrupted first transaction can leave only one array file, the vocabulary.
            if len(self._store.list_file_names()) > 1:
                raise DamageError(f"{DATABASE_FILE_NAME} is empty")
            return 0
        if application_id != APPLICATION_ID:
            raise AccessError(f"its {DATABASE_FILE_NAME} belongs to another program")
        if version > FORMAT_VERSION:
            raise AccessError(describe_newer_format(version, FORMAT_VERSION))
        if version < 1:
            raise DamageError(f"its format version is {version}")
        return int(version)

    def verify_metadata(self) -> int:
        """Check the schema, the settings and the file list. Return the format version."""
        if version := self.read_format_version():
            verify_schema(self._connection, version)
        if version > 1:
            self.settings.verify_checksum()
        return version

    def get_snapshot(self) -> Snapshot:
        """Return a read transaction's inverted file, which is cached until the next commit."""
        commit_id = self._connection.execute(_COMMIT_ID_QUERY).fetchone()
        cached = self._store.cached_snapshot
        if cached is None or cached[0] != commit_id:
            self.verify_metadata()
            cached = commit_id, self.files.load_snapshot()
            self._store.cached_snapshot = cached
        return cached[1]

    def reserve_integer_ids(self, count: int) -> range:
        """Return `count` ids that no image has, and that no other call will return."""
        start = max(
            self.images.find_max_integer_id() + 1, self.settings.read_values()["next_number"]
        )
        self.settings.write_values(next_number=start + count)
        return range(start, start + count)
