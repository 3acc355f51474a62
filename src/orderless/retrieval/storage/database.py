"""The index's directory: an SQLite database, and the array files that it lists.

A file is written completely before the transaction that lists it commits, and is deleted only after
the transaction that drops it has committed. So the last committed state is intact after any
interruption, and the next writer deletes the unlisted files.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orderless._runtime.errors import IndexFolderError
from orderless.io.atomic import wrap_os_error
from orderless.retrieval.scoring.inverted_file import Segment
from orderless.retrieval.scoring.place_vocabulary import PlaceVocabulary
from orderless.retrieval.scoring.quantiser import Quantiser
from orderless.retrieval.storage.array_store import ArrayStore
from orderless.retrieval.storage.connection import AccessError, open_connection
from orderless.retrieval.storage.damage import DamageError
from orderless.retrieval.storage.file_table import PLACE_VOCABULARY_KEY, VOCABULARY_KEY
from orderless.retrieval.storage.fork_guard import read_lock, write_lock
from orderless.retrieval.storage.schema import FORMAT_VERSION, migrate_schema
from orderless.retrieval.storage.transaction import DATABASE_FILE_NAME, Transaction

BUSY_TIMEOUT_SECONDS = 30

_WRITE_PRAGMAS = (
    # Deleting the journal is the commit. Only EXTRA makes that durable before files are dropped.
    "synchronous = EXTRA",
    "fullfsync = ON",  # For macOS, whose `fsync` leaves the data in the drive's cache.
    "secure_delete = OFF",
    "cache_spill = OFF",  # Spilling takes an exclusive lock, which would block readers.
)


class Database:
    """Opens transactions on the index in `directory`. Threads and forked processes may share it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._store = ArrayStore(directory.absolute())
        self._database_path = self._store.directory / DATABASE_FILE_NAME

    def is_initialised(self) -> bool:
        """Return whether the directory contains an index, whose metadata is then verified."""
        try:
            # These are listed first, as a new index creates them last.
            array_file_names = self._store.list_file_names()
        except FileNotFoundError, NotADirectoryError:
            return False
        try:
            self._database_path.stat()  # `Path.exists` would hide a permission error.
        except FileNotFoundError:
            if not array_file_names:
                return False
        with self.begin_read() as transaction:
            return transaction.verify_metadata() > 0

    def create_directory(self) -> None:
        """Create the directory and an empty database file, unless the path has other content."""
        directory = self._store.directory
        if directory.is_file() or (
            directory.is_dir()
            and any(not path.name.startswith(".") for path in directory.iterdir())
            and not self._database_path.exists()
        ):
            raise IndexFolderError(f"{self.directory}: not an index; name a new or empty directory")
        with wrap_os_error(self.directory):
            directory.mkdir(parents=True, exist_ok=True)
            self._database_path.touch()

    @contextmanager
    def begin_read(self) -> Iterator[Transaction]:
        """Yield a read transaction. It blocks commits, so it must be short."""
        with read_lock, self._open_connection() as connection:
            connection.execute("BEGIN")
            yield Transaction(connection, self._store)

    @contextmanager
    def begin_write(self) -> Iterator[Transaction]:
        """Yield a write transaction on the current format version, and commit it on success."""
        with write_lock.acquire_shared(), self._open_connection() as connection:
            if not self._database_path.stat().st_size:
                # The file then shrinks when the descriptors are deleted.
                connection.execute("PRAGMA auto_vacuum = FULL")
            for pragma in _WRITE_PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
            connection.execute("BEGIN IMMEDIATE")
            transaction = Transaction(connection, self._store)
            if (version := transaction.verify_metadata()) < FORMAT_VERSION:
                migrate_schema(connection, version)
            commit_count = transaction.settings.read_values()["commits"] if version else 0
            initial_names = transaction.files.list_file_names()
            self._store.delete_unlisted_files(initial_names)
            yield transaction
            transaction.settings.write_values(commits=commit_count + 1)
            transaction.settings.write_checksum()
            dropped_names = initial_names - transaction.files.list_file_names()
            connection.execute("COMMIT")
        self._store.delete_files(dropped_names)

    def verify_files(self) -> int:
        """Verify every array file, with no lock held. Return the size of the index in bytes."""
        with self.begin_read() as transaction:
            transaction.verify_metadata()
            files = transaction.files.list_files()
            directory = self._store.directory
            mappings = {key: file.open_mapping(directory) for key, file in files.items()}
            database_size = self._database_path.stat().st_size
        with self._wrap_errors():
            for key, file in files.items():
                file.verify_checksum(mappings[key])
                if key == VOCABULARY_KEY:
                    self._store.parse_content(file, Quantiser, mappings[key])
                elif key == PLACE_VOCABULARY_KEY:
                    self._store.parse_content(file, PlaceVocabulary, mappings[key])
                else:
                    self._store.parse_content(file, Segment, mappings[key])
        return database_size + sum(map(len, mappings.values()))

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        """Convert `DamageError` and `AccessError` to an `IndexFolderError` that names the index."""
        try:
            yield
        except DamageError as error:
            raise IndexFolderError(f"{self.directory}: the index is damaged ({error})") from error
        except AccessError as error:
            raise IndexFolderError(f"{self.directory}: {error}") from error

    @contextmanager
    def _open_connection(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection for one transaction, so that threads and processes share none."""
        with (
            self._wrap_errors(),
            open_connection(self._database_path, timeout=BUSY_TIMEOUT_SECONDS) as connection,
        ):
            yield connection
