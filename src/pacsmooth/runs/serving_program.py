"""Assembling an export's serve.py from the server and the very code that prepared the trials' images."""

import ast
import hashlib
import inspect
from types import ModuleType

from pacsmooth.data import limits
from pacsmooth.data.images import pixels
from pacsmooth.runs import serve
from pacsmooth.runtime.errors import InputError

# The parts share one namespace in serve.py. Each may import from pacsmooth only names of earlier parts.
PARTS: tuple[type | ModuleType, ...] = (InputError, limits, pixels, serve)
# The SHA-256 of each serve.py that an earlier release wrote.
_RELEASED_HASHES = ("79b1767ec0737e06bb7a52ad8a8b08201384510992cfa95d0edc609ce7a7fefc",)


def is_genuine_server(source: bytes) -> bool:
    """Return whether a serve.py is the one that this release or an earlier one writes."""
    return source == server_source() or hashlib.sha256(source).hexdigest() in _RELEASED_HASHES


def server_source() -> bytes:
    """Return the source of serve.py, which serves the model.onnx beside it without importing pacsmooth."""
    imports, bodies = set(), []
    for source in map(inspect.getsource, PARTS):
        nodes = [node for node in ast.parse(source).body if isinstance(node, ast.Import | ast.ImportFrom)]
        imports |= {line for line in map(ast.unparse, nodes) if not line.startswith("from pacsmooth")}
        start = nodes[-1].end_lineno if nodes else 0
        bodies.append("\n".join(source.splitlines()[start:]).strip())
    head = "\n".join([f'"""{serve.__doc__}"""', "", *sorted(imports)])
    return ("\n\n\n".join([head, *bodies]) + "\n").encode()
