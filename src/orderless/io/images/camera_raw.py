"""Refuses camera raw files. Most are TIFF containers whose first page is only a thumbnail."""

lazy from tifffile import TiffPage

from orderless._runtime.errors import DataError
from orderless.io.images.decoder_errors import translate_decoder_errors

_SIGNATURES = b"IIRO", b"IIRS", b"MMOR", b"IIU\0", b"FUJIFILMCCD-RAW", b"FOVb", b"\0MRM"
"""Olympus (three), Panasonic, Fujifilm, Sigma and Minolta."""
_INNER_SIGNATURES = (4, b"ftypcrx "), (6, b"HEAPCCDR"), (8, b"CR\x02\0"), (8, b"IIII")
"""The offsets and signatures of Canon's CR3, CRW and CR2, and of Phase One's IIQ."""
_DNG_VERSION_TAG = 50706
_SENSOR_PHOTOMETRICS = 32803, 34892
"""A colour filter array, and linear raw."""
_MESSAGE = "camera raw files are not supported; develop it to TIFF, PNG or JPEG first"


def check_raw_signature(signature: bytes) -> None:
    """Raise `DataError` if `signature`, the first 16 bytes of a file, is that of a raw format."""
    if signature.startswith(_SIGNATURES):
        raise DataError(_MESSAGE)
    for offset, inner_signature in _INNER_SIGNATURES:
        if signature.startswith(inner_signature, offset):
            raise DataError(_MESSAGE)


def check_raw_page(page: TiffPage) -> None:
    """Raise `DataError` if `page` or a SubIFD of it holds sensor data, or is only its thumbnail."""
    with translate_decoder_errors():
        is_raw = _DNG_VERSION_TAG in page.tags or page.photometric in _SENSOR_PHOTOMETRICS
        if not is_raw and page.subifds:
            sub_pages = (sub_page.aspage() for sub_page in page.pages or ())
            is_raw = (page.is_reduced and "Make" in page.tags) or any(
                sub_page.photometric in _SENSOR_PHOTOMETRICS for sub_page in sub_pages
            )
    if is_raw:
        raise DataError(_MESSAGE)
