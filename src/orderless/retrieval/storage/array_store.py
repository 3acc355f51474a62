"""The array files in an index's directory, parsed and cached across transactions."""

import mmap
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from orderless.retrieval.scoring.inverted_file import Segment, Snapshot
from orderless.retrieval.scoring.place_vocabulary import PlaceVocabulary
from orderless.retrieval.scoring.quantiser import Quantiser
from orderless.retrieval.storage.array_files import ARRAY_FILE_SUFFIX, ArrayFile, sync_directory
from orderless.retrieval.storage.damage import DamageError

_MAX_BYTES_VERIFIED_ON_LOAD = 2**25


class ArrayStore:
    """Threads share it without a lock: a race can only load an immutable file twice."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.cached_snapshot: tuple[object, Snapshot] | None = None
        """The latest snapshot, after the value that identifies its commit."""
        self._contents_by_name: dict[str, Quantiser | PlaceVocabulary | Segment] = {}

    def list_file_names(self) -> set[str]:
        return {path.name for path in self.directory.iterdir() if path.suffix == ARRAY_FILE_SUFFIX}

    def load_content[Content: (Quantiser, PlaceVocabulary, Segment)](
        self, file: ArrayFile, content_type: type[Content], *, verify: bool = False
    ) -> Content:
        """Return the content of `file`.

        A file of up to 32 MB has its checksum verified when it is first loaded. With `verify`, any
        file is loaded again and verified.
        """
        cached = self._contents_by_name.get(file.name)
        if isinstance(cached, content_type) and not verify:
            return cached
        mapping = file.open_mapping(self.directory)
        if verify or len(mapping) <= _MAX_BYTES_VERIFIED_ON_LOAD:
            file.verify_checksum(mapping)
        return self.parse_content(file, content_type, mapping)

    def parse_content[Content: (Quantiser, PlaceVocabulary, Segment)](
        self, file: ArrayFile, content_type: type[Content], mapping: mmap.mmap
    ) -> Content:
        """Validate, cache and return the content of the `mapping` of `file`."""
        arrays = file.parse_arrays(mapping)
        content = content_type(*arrays) if len(arrays) == len(content_type._fields) else None
        if content is None or not content.is_valid():
            raise DamageError(f"{file.name} is malformed")
        self._contents_by_name[file.name] = content
        return content

    def evict_unlisted_files(self, listed_names: Collection[str]) -> None:
        """Release the mappings of files that another process has dropped."""
        for name in self._contents_by_name.copy():
            if name not in listed_names:
                self._contents_by_name.pop(name, None)

    def delete_unlisted_files(self, listed_names: set[str]) -> None:
        """Delete the files that an interrupted writer left."""
        existing_names = self.list_file_names()
        # If a listed name is damaged, an unlisted file is still needed.
        if missing_names := listed_names - existing_names:
            raise DamageError(f"{min(missing_names)} is missing")
        if unlisted_names := existing_names - listed_names:
            sync_directory(self.directory)  # A killed writer's commit may not be durable yet.
            self.delete_files(unlisted_names)

    def delete_files(self, names: set[str]) -> None:
        for name in names:
            self._contents_by_name.pop(name, None)
            with suppress(OSError):  # Windows cannot delete mapped files; a later writer retries.
                (self.directory / name).unlink()
