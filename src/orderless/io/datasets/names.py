"""Normalises class and group names, and formats lists of names for messages."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

_logger = logging.getLogger(__name__)

_ZERO_WIDTH_PATTERN = re.compile("[\u200b\u2060\ufeff]")
_MAX_LISTED_NAMES = 30
_MAX_LISTED_NAME_LENGTH = 80
_MAX_LISTED_CASE_VARIANTS = 3


def normalize_name(name: str) -> str:
    """Return `name` in NFC, stripped, with each run of whitespace replaced by one space.

    NFKC is not used, because it would merge distinct names such as `x²` and `x2`.
    """
    words = _ZERO_WIDTH_PATTERN.sub("", name).split()
    return unicodedata.normalize("NFC", " ".join(words))


def format_names(names: Sequence[str], separator: str = ", ") -> str:
    """Return the quoted `names`, truncated to a readable length."""
    quoted_names = [repr(name[:_MAX_LISTED_NAME_LENGTH]) for name in names[:_MAX_LISTED_NAMES]]
    if len(names) > _MAX_LISTED_NAMES:
        quoted_names.append(f"{len(names) - _MAX_LISTED_NAMES} more")
    return separator.join(quoted_names)


def find_case_variants(names: Iterable[str]) -> list[list[str]]:
    """Return each set of `names` that differ only in letter case."""
    variants: defaultdict[str, list[str]] = defaultdict(list)
    for name in sorted(set(names)):
        variants[name.casefold()].append(name)
    return [spellings for spellings in variants.values() if len(spellings) > 1]


def log_case_variants(variants: list[list[str]], source: object, description: str) -> None:
    """Log a warning about `variants`, if there are any. `description` is a plural noun."""
    if not variants:
        return
    examples = [format_names(names, " and ") for names in variants[:_MAX_LISTED_CASE_VARIANTS]]
    if len(variants) > _MAX_LISTED_CASE_VARIANTS:
        examples.append(f"{len(variants) - _MAX_LISTED_CASE_VARIANTS} more")
    _logger.warning(
        f"{source}: these differ only in letter case, and are kept as separate {description}: "
        f"{'; '.join(examples)}"
    )
