"""The rows and the HTML page of groups of copies."""

import math
from collections.abc import Sequence

from PIL import Image

from orderless.io.atomic import PathLike
from orderless.io.images.batches import get_image_name, map_images
from orderless.io.output_types import OutputType
from orderless.io.outputs import check_output
from orderless.retrieval.duplicates import Duplicate
lazy from orderless.models.explanation import read_display_pixels
lazy from orderless.reporting.html import write_page
lazy from orderless.reporting.thumbnails import to_pil_image

COLUMN_NAMES = "path", "relation", "similarity", "width", "height", "bytes", "coverage", "watermark"

_THUMBNAIL_SIDE = 240
_MAX_THUMBNAIL_COUNT = 3000


def get_duplicate_record(duplicate: Duplicate) -> dict[str, object]:
    """Return the values of `COLUMN_NAMES`."""
    values = (
        get_image_name(duplicate.image, f"images[{duplicate.index}]"),
        duplicate.relation,
        round(duplicate.similarity, 4),
        duplicate.width,
        duplicate.height,
        duplicate.byte_count,
        math.floor(100 * duplicate.coverage) / 100,
        duplicate.watermark,
    )
    return dict(zip(COLUMN_NAMES, values, strict=True))


def write_duplicates_report(
    groups: Sequence[Sequence[Duplicate]], path: PathLike, *, replace: bool = False
) -> None:
    """Write an HTML page that shows the images of each group side by side.

    Parameters
    ----------
    groups : list of list of Duplicate
        The result of `describe_duplicates`.
    path : path
        The file to write. An existing report is overwritten.
    replace : bool
        Also overwrite a file that is not a report.
    """
    duplicates = [*group for group in groups]
    inputs = [duplicate.image for duplicate in duplicates]
    check_output(path, OutputType.REPORT, replace=replace, inputs=inputs)
    shown = duplicates[:_MAX_THUMBNAIL_COUNT]
    results = map_images(_read_thumbnail, shown, "Drawing copies") if shown else ()
    thumbnails = {
        duplicate.index: result
        for duplicate, result in zip(shown, results, strict=True)
        if isinstance(result, Image.Image)
    }
    context = {
        "groups": groups,
        "thumbnails": thumbnails,
        "get_record": get_duplicate_record,
        "shown_count": len(shown),
        "image_count": len(duplicates),
    }
    write_page("duplicates.html", context, path, replace=replace)


def _read_thumbnail(duplicate: Duplicate) -> Image.Image:
    area = _THUMBNAIL_SIDE**2
    thumbnail = to_pil_image(read_display_pixels(duplicate.image, area_bounds=(area, area)))
    thumbnail.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    return thumbnail
