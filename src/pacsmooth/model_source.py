"""Finding and hashing the code behind `module:factory`, without running any of it."""

import ast
import importlib
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from pacsmooth.errors import InputError
from pacsmooth.files import hash_file, hash_json

# Their versions are recorded, and their files differ between equally good builds.
_LIBRARIES = ("torch", "torchvision", "pacsmooth")


def split_model(model: str) -> tuple[str, str]:
    """The module and the factory. `nets/mine.py:make` is read as `nets.mine:make`."""
    module, _, factory = model.rpartition(":")
    module = module.removeprefix("./").removesuffix(".py").replace("/", ".")
    if not re.fullmatch(r"\w[\w-]*(\.\w[\w-]*)*", module) or not factory.isidentifier():
        raise InputError(
            f"The model '{model}' is not of the form module:factory, such as my_net:build for my_net.py "
            "in the working folder."
        )
    return module, factory


@contextmanager
def importable(folder: Path) -> Iterator[None]:
    sys.path.insert(0, entry := str(folder.resolve()))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(entry)


def hash_source(model: str, folder: Path) -> str:
    """A hash of the factory's file and of the user's own modules that it imports."""
    module, _ = split_model(model)
    with importable(folder):
        if (path := _file_of(module)) is None:
            raise InputError(
                f"The model '{model}' needs {module.replace('.', '/')}.py, which is neither in "
                f"{folder.resolve()} nor installed."
            )
        found: dict[str, str] = {}
        _collect(module, path, found)
    return hash_json(found)


def _collect(module: str, path: Path, found: dict[str, str]) -> None:
    if module in found or module.partition(".")[0] in _LIBRARIES:
        return
    found[module] = hash_file(path)
    for name in _imports(module, path):
        if name.partition(".")[0] in sys.stdlib_module_names or (file := _file_of(name)) is None:
            continue
        if not {"site-packages", "dist-packages"} & set(file.parts):
            _collect(name, file, found)


def _imports(module: str, path: Path) -> Iterator[str]:
    try:
        tree = ast.parse(path.read_bytes(), path)
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}, is not valid Python: {error.msg}.") from None
    parts = module.split(".")
    package = parts if path.name == "__init__.py" else parts[:-1]
    if len(parts) > 1:
        yield ".".join(parts[:-1])
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) - node.level + 1] if node.level else []
            origin = ".".join([*start, *filter(None, [node.module])])
            yield from (origin, *(f"{origin}.{alias.name}" for alias in node.names))


def _file_of(module: str) -> Path | None:
    """`find_spec` would import the parents of a dotted name, and torch with them."""
    top, *inner = module.split(".")
    try:
        spec = PathFinder.find_spec(top) or find_spec(top)
    except (ImportError, ValueError):
        return None
    for part in inner:
        folders = list(spec.submodule_search_locations or []) if spec else []
        spec = PathFinder.find_spec(part, folders) if folders else None
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None
