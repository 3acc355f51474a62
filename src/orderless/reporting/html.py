"""Writes self-contained HTML pages, which load no other file and contain no script."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from orderless._runtime.errors import ImageError, SettingError
from orderless.evaluation.comparison import AnyEvaluation, have_same_images, to_named_results
from orderless.evaluation.regression import RegressionEvaluation
from orderless.io.atomic import PathLike
from orderless.io.images.batches import get_image_name, map_images
from orderless.io.images.reader import ImageLike
from orderless.io.output_types import OutputType
from orderless.io.outputs import check_output, open_output
from orderless.reporting.descriptions import describe_chosen_settings, describe_copies
from orderless.reporting.match_images import EncodedPanel, FrameKey, draw_match, read_video_panels
from orderless.reporting.regression import describe_metrics, find_largest_errors, format_number
from orderless.reporting.similarity_matrix import draw_similarity_matrix
from orderless.reporting.thumbnails import (
    extract_top_word_patches,
    find_conflicting_copies,
    find_worst_mistakes,
)
from orderless.retrieval.match import Match
from orderless.retrieval.sequence import SequenceSearch
lazy from orderless.reporting.plots import plot_scatter

type _QueryMatch = tuple[ImageLike, Match | None]
"""A query with one of its matches, or with None if it has no match."""

_MAX_MATCH_IMAGES = 1000
_JPEG_QUALITY = 88
_PLOT_DPI = 150


def write_report(
    results: AnyEvaluation | Mapping[str, AnyEvaluation],
    path: PathLike,
    *,
    replace: bool = False,
    dataset_name: str | None = None,
    grouping_description: str | None = None,
) -> None:
    """Write an HTML page of metrics, copies, confusion matrices, worst mistakes and top words.

    For regressors, it has the metrics, a scatter plot and the largest errors.

    Parameters
    ----------
    results : Evaluation or RegressionEvaluation, or a dict of them
        The result of `evaluate` or of `compare`.
    path : path
        The file to write. An existing report is overwritten.
    replace : bool
        Also overwrite a file that is not a report.
    dataset_name : str, optional
        The name or path of the data set, for the heading.
    grouping_description : str, optional
        A sentence that says where the `groups` of the evaluation came from.
    """
    check_output(path, OutputType.REPORT, replace=replace)
    named_results = to_named_results(results)
    context = {
        "results": named_results,
        "dataset_name": dataset_name,
        "grouping_description": grouping_description,
        "have_same_images": have_same_images(list(named_results.values())),
        "describe_copies": describe_copies,
        "describe_chosen_settings": describe_chosen_settings,
        "find_conflicting_copies": find_conflicting_copies,
        "find_worst_mistakes": find_worst_mistakes,
        "extract_top_word_patches": extract_top_word_patches,
        "describe_metrics": describe_metrics,
        "find_largest_errors": find_largest_errors,
        "format_number": format_number,
        "render_scatter_url": _render_scatter_url,
    }
    is_regression = any(isinstance(item, RegressionEvaluation) for item in named_results.values())
    template_name = "regression.html" if is_regression else "evaluation.html"
    write_page(template_name, context, path, replace=replace)


def write_search_report(
    results: Iterable[tuple[ImageLike, list[Match] | ImageError]],
    path: PathLike,
    *,
    replace: bool = False,
    sequence: SequenceSearch | None = None,
) -> None:
    """Write an HTML page that shows each query image beside each of its matches.

    Parameters
    ----------
    results : iterable of (image, list of Match or ImageError)
        Each query, or frame id, with its result. A query with an `ImageError` is omitted.
    path : path
        The file to write. An existing report is overwritten.
    replace : bool
        Also overwrite a file that is not a report.
    sequence : SequenceSearch, optional
        The search that gave `results`, started with `keep_history=True`. The page then has its
        similarity matrix and path, and only each query's best match.
    """
    check_output(path, OutputType.REPORT, replace=replace)
    if sequence and sequence.history is None:
        raise SettingError("sequence must have been started with keep_history=True")
    query_matches: list[_QueryMatch] = []
    sections = []
    for query_index, (query, matches) in enumerate(results):
        if isinstance(matches, ImageError):
            continue
        entries: Sequence[Match | None] = (matches[:1] if sequence else matches) or [None]
        query_name = get_image_name(query, f"query {query_index}")
        sections.append((query_name, list(enumerate(entries, start=len(query_matches)))))
        query_matches += ((query, match) for match in entries)
    drawn_matches = query_matches[:_MAX_MATCH_IMAGES]
    render_url = partial(_render_match_url, read_video_panels(drawn_matches))
    image_urls = list(map_images(render_url, drawn_matches, "Drawing matches"))
    context = {
        "matrix": draw_similarity_matrix(sequence.history or []) if sequence else None,
        "sections": sections,
        "image_urls": image_urls,
        "is_truncated": len(query_matches) > len(image_urls),
    }
    write_page("matches.html", context, path, replace=replace)


def _render_scatter_url(result: RegressionEvaluation) -> str:
    buffer = io.BytesIO()
    plot_scatter(result).savefig(buffer, format="png", dpi=_PLOT_DPI)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _render_match_url(
    video_panels: Mapping[FrameKey, EncodedPanel], query_match: _QueryMatch
) -> str | None:
    """Return the data URL of the result of `draw_match`, or None if there is no image."""
    image = draw_match(*query_match, video_panels)
    return _to_data_url(image) if image else None


def write_page(
    template_name: str, context: Mapping[str, object], path: PathLike, *, replace: bool
) -> None:
    """Render a template of this package with `context`, and write it to `path`."""
    environment = Environment(
        loader=PackageLoader("orderless.reporting", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"data_url": _to_data_url, "percent": _format_percentage}
    page = environment.get_template(template_name).render(context)
    with open_output(path, OutputType.REPORT, replace=replace) as file:
        file.write(page.encode(errors="replace"))


def _format_percentage(fraction: float | None) -> str:
    return "" if fraction is None else f"{fraction:.1%}"


def _to_data_url(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
