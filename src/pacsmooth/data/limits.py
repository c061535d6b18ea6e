"""Limits, set well above real use, past which data are refused before they fill memory or disk."""

from pacsmooth.runtime.errors import InputError

GIB = 2**30

MAX_PIXELS = 80_000_000
MAX_IMAGE_FILE_BYTES = 1 * GIB
MAX_CSV_BYTES = 1 * GIB
MAX_CONVERTED_BYTES = 256 * GIB
MAX_UNPACKED_BYTES = 512 * GIB
MAX_MEMBERS = 5_000_000


def check_pixels(name: str, height: int, width: int) -> None:
    """Raise InputError if an image of this size has more than `MAX_PIXELS` pixels."""
    if height * width > MAX_PIXELS:
        raise InputError(
            f"{name}: {height:,}×{width:,} is past the limit of {MAX_PIXELS:,} pixels an image. "
            "Use a smaller size."
        )


def check_bytes(what: str, size: int, limit: int, cure: str) -> None:
    """Raise InputError if `size` exceeds `limit`, both in bytes.

    The message starts with `what`, such as "data.zip unpacks to", and ends with the advice `cure`.
    """
    if size > limit:
        raise InputError(f"{what} {size / GIB:,.1f} GiB, past the limit of {limit / GIB:,.0f} GiB. {cure}")
