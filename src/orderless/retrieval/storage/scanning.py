"""Reads and verifies a whole index in short transactions, so that writers can commit in between."""

from collections import deque
from collections.abc import Iterator

from orderless.retrieval.storage.damage import DamageError
from orderless.retrieval.storage.database import Database
from orderless.retrieval.storage.records import Id, Record
from orderless.retrieval.storage.transaction import Transaction

_RECORDS_PER_TRANSACTION = 2000
_DESCRIPTOR_ROWS_PER_TRANSACTION = 32
_MAX_KEY = 2**63 - 1


def read_all_records(database: Database, *, verify: bool = False) -> list[Record]:
    """Return every record. With `verify`, check each against the other tables and the segments."""
    # An image that is replaced during the scan is read under two keys, so records are merged by id.
    records_by_id: dict[Id, Record] = {}
    for batch in _read_batches(database, verify):
        records_by_id |= {record.id: record for record in batch}
    return list(records_by_id.values())


def _read_batches(database: Database, verify: bool) -> Iterator[list[Record]]:
    first_key = 0
    while first_key <= _MAX_KEY:
        with database.begin_read() as transaction:
            reads_blobs = verify and not transaction.settings.is_vocabulary_frozen()
            limit = _DESCRIPTOR_ROWS_PER_TRANSACTION if reads_blobs else _RECORDS_PER_TRANSACTION
            batch = transaction.images.read_batch(first_key, limit)
            last_key = batch[-1].key if len(batch) == limit else _MAX_KEY
            if verify:
                _verify_batch(transaction, batch, first_key, last_key)
        yield batch
        first_key = last_key + 1


def _verify_batch(
    transaction: Transaction, batch: list[Record], first_key: int, last_key: int
) -> None:
    snapshot = transaction.get_snapshot()
    first_slot = snapshot.keys.searchsorted(first_key)
    end_slot = snapshot.keys.searchsorted(last_key, side="right")
    is_live = snapshot.is_live[first_slot:end_slot]
    keys = snapshot.keys[first_slot:end_slot][is_live].tolist()
    feature_counts = snapshot.feature_counts[first_slot:end_slot][is_live].tolist()
    expected_counts = {record.key: record.feature_count for record in batch if record.feature_count}
    if snapshot.place_vocabulary:  # Its postings aggregate the features, so the counts differ.
        is_consistent = keys == list(expected_counts)
        transaction.grids.read_grids(list(expected_counts))
    else:
        is_consistent = dict(zip(keys, feature_counts, strict=True)) == expected_counts
    if not is_consistent:
        raise DamageError("its image rows do not match its segments")
    if batch:
        transaction.images.verify_lookups(batch)
    if snapshot.quantiser and not transaction.settings.is_vocabulary_frozen():
        centres = snapshot.quantiser.centres
        deque(transaction.descriptors.read_features(centres, first_key, last_key), maxlen=0)
