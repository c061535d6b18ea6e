"""The code behind `module:factory`: found and hashed without running it, and imported just as hashed."""

import ast
import hashlib
import importlib
import re
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import hash_json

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


def hash_source(model: str, folder: Path) -> str:
    return UserCode(model, folder).hash


@dataclass(frozen=True)
class File:
    path: Path
    content: bytes

    def parse(self) -> ast.Module:
        try:
            return ast.parse(self.content, self.path)
        except SyntaxError as error:
            raise InputError(f"{self.path}, line {error.lineno}, is not valid Python: {error.msg}.") from None


class UserCode:
    """The factory's file and the user's own modules that it imports, looked for in `folder` first."""

    def __init__(self, model: str, folder: Path) -> None:
        self.module, self.factory = split_model(model)
        self.folder = folder.resolve()
        self.files: dict[str, File] = {}
        if _top(self.module) in _LIBRARIES:
            return
        importlib.invalidate_caches()
        if (path := self._file_of(self.module)) is None:
            raise InputError(
                f"The model '{model}' needs {self.module.replace('.', '/')}.py, which is neither in "
                f"{self.folder} nor installed."
            )
        self._collect(self.module, path)

    @property
    def hash(self) -> str:
        return hash_json({name: hashlib.sha256(f.content).hexdigest() for name, f in self.files.items()})

    def is_defined_in_folder(self) -> bool:
        """Whether a file of the user's own in `folder` defines the factory, rather than importing it."""
        file = self.files.get(self.module)
        if file is None or _is_installed(file.path) or not file.path.is_relative_to(self.folder):
            return False
        definitions = (node for node in file.parse().body if isinstance(node, ast.FunctionDef | ast.ClassDef))
        return any(node.name == self.factory for node in definitions)

    @contextmanager
    def imported(self) -> Iterator[ModuleType]:
        """Run the very bytes that were hashed, whatever `sys.modules` and `__pycache__` hold.

        The folder stays off `sys.path`, so nothing else in it can run. `sys.modules` is put back afterwards.
        """
        finder = _Finder(self)
        hidden = finder.take_modules()
        sys.meta_path.insert(0, finder)
        try:
            module = importlib.import_module(self.module)
            if self.files and Path(module.__file__ or "") != self.files[self.module].path:
                raise InputError(f"Another module named '{self.module}' is already imported. Rename one.")
            yield module
        finally:
            sys.meta_path.remove(finder)
            finder.take_modules()
            sys.modules.update(hidden)

    def locate(self, module: str) -> ModuleSpec | None:
        """Unlike importlib's `find_spec`, this imports no parents and ignores `sys.modules`."""
        top, *inner = module.split(".")
        spec = PathFinder.find_spec(top, [str(self.folder), *sys.path])
        others = (finder for finder in sys.meta_path if not isinstance(finder, _Finder))
        spec = spec or next(filter(None, (finder.find_spec(top, None) for finder in others)), None)
        for part in inner:
            folders = list(spec.submodule_search_locations or []) if spec else []
            spec = PathFinder.find_spec(part, folders) if folders else None
        return spec

    def _file_of(self, module: str) -> Path | None:
        spec = self.locate(module)
        return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None

    def _collect(self, module: str, path: Path) -> None:
        self.files[module] = file = File(path, path.read_bytes())
        for name in (each for imported in _imports(module, file) for each in _with_parents(imported)):
            if name in self.files or _top(name) in _LIBRARIES or _top(name) in sys.stdlib_module_names:
                continue
            if (found := self._file_of(name)) and not _is_installed(found):
                self._collect(name, found)


class _Finder:
    """Serves a source's own modules from memory."""

    def __init__(self, source: UserCode) -> None:
        self._source = source
        self._own = {name: file for name, file in source.files.items() if not _is_installed(file.path)}
        self._names = {each for name in self._own for each in _with_parents(name)}

    def take_modules(self) -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if _top(name) in self._names]
        return {name: sys.modules.pop(name) for name in names}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if file := self._own.get(name):
            return spec_from_file_location(name, file.path, loader=_Loader(name, file))
        if name in self._names and (found := self._source.locate(name)) and found.origin is None:
            package = ModuleSpec(name, None)  # A folder with no __init__.py.
            package.submodule_search_locations = list(found.submodule_search_locations or [])
            return package
        return None


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: File) -> None:
        super().__init__(name, str(file.path))
        self._content = file.content

    def get_code(self, fullname: str | None) -> CodeType:
        return compile(self._content, self.path, "exec", dont_inherit=True)


def _imports(module: str, file: File) -> Iterator[str]:
    yield module
    parts = module.split(".")
    package = parts if file.path.name == "__init__.py" else parts[:-1]
    for node in ast.walk(file.parse()):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) - node.level + 1] if node.level else []
            if origin := ".".join([*start, *filter(None, [node.module])]):
                yield from (f"{origin}.{alias.name}" for alias in node.names)


def _top(module: str) -> str:
    return module.partition(".")[0]


def _with_parents(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[: depth + 1]) for depth in range(len(parts))]


def _is_installed(path: Path) -> bool:
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or path.is_relative_to(sysconfig.get_path("stdlib"))
