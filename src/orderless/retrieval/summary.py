"""Verifies a whole index, and collects its statistics."""

from typing import Any

from orderless._runtime.arrays import describe_descriptor_type
from orderless.retrieval.configuration import IndexConfiguration
from orderless.retrieval.indexing.pruning import select_missing_records
from orderless.retrieval.storage.database import Database
from orderless.retrieval.storage.records import sort_ids
from orderless.retrieval.storage.scanning import read_all_records


def summarise_index(database: Database, configuration: IndexConfiguration) -> dict[str, Any]:
    """Return the values that `ImageIndex.summary` documents."""
    byte_count = database.verify_files()
    records = read_all_records(database, verify=True)
    with database.begin_read() as transaction:
        format_version = transaction.read_format_version()
        quantiser = transaction.files.load_quantiser()
        place_vocabulary = transaction.files.load_place_vocabulary()
        is_frozen = transaction.settings.is_vocabulary_frozen()
    word_count = 0
    descriptor_type = None
    if quantiser:
        word_count = len(quantiser.leaves)
        descriptor_type = describe_descriptor_type(quantiser.centres)
    elif place_vocabulary:
        word_count = len(place_vocabulary.words)
        descriptor_type = describe_descriptor_type(place_vocabulary.words)
    return {
        "format_version": format_version,
        "bytes": byte_count,
        "holds": "ImageIndex",
        "recipe": configuration.recipe,
        "images": len(records),
        "features": sum(record.feature_count for record in records),
        "featureless": sort_ids(record.id for record in records if not record.feature_count),
        "missing": sort_ids(record.id for record in select_missing_records(records)),
        "words": word_count,
        "descriptors": descriptor_type,
        "frozen": is_frozen,
        "settings": configuration.to_user_settings(),
    }
