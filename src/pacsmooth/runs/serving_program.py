"""An export's serve.py: the server, joined to the very code that prepared the images of the trials."""

import ast
import hashlib
import inspect
from types import ModuleType

from pacsmooth.data import limits
from pacsmooth.data.images import pixels
from pacsmooth.runs import serve
from pacsmooth.runtime.errors import InputError

# They share one namespace in the program, and each imports from pacsmooth only names of those before it.
PARTS: tuple[type | ModuleType, ...] = (InputError, limits, pixels, serve)
# The SHA-256 of each serve.py that an earlier release wrote.
_RELEASED = ("79b1767ec0737e06bb7a52ad8a8b08201384510992cfa95d0edc609ce7a7fefc",)


def is_genuine(source: bytes) -> bool:
    """Return whether a serve.py is the one that this release or an earlier one writes."""
    return source == program() or hashlib.sha256(source).hexdigest() in _RELEASED


def program() -> bytes:
    """The source of a program that serves the model.onnx beside it, and needs nothing of pacsmooth."""
    imports, bodies = set(), []
    for source in map(inspect.getsource, PARTS):
        own = [node for node in ast.parse(source).body if isinstance(node, ast.Import | ast.ImportFrom)]
        imports |= {line for line in map(ast.unparse, own) if not line.startswith("from pacsmooth")}
        start = own[-1].end_lineno if own else 0
        bodies.append("\n".join(source.splitlines()[start:]).strip())
    head = "\n".join([f'"""{serve.__doc__}"""', "", *sorted(imports)])
    return ("\n\n\n".join([head, *bodies]) + "\n").encode()
