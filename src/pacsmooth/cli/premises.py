"""The flags with which a user settles what the data leave unclear."""

from argparse import Namespace
from collections.abc import Callable


def add_premises(add: Callable[..., object]) -> None:
    add(
        "--group",
        metavar="COLUMN",
        help="what relates images: a column, folders or none (default: by its name)",
    )
    add(
        "--unseen",
        nargs="+",
        action="extend",
        default=[],
        choices=["train", "val", "test"],
        help="parts that the weights never saw, whatever their names say",
    )


def unseen_parts(arguments: Namespace) -> tuple[str, ...]:
    """Those beside the test part, which is unseen anyway."""
    return tuple(sorted(set(arguments.unseen) - {"test"}))
