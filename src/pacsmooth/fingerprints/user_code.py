"""The code behind `module:name`: found and hashed without running it, and imported just as hashed."""

import ast
import hashlib
import importlib
import os
import re
import sys
import sysconfig
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from pacsmooth.bundle import PACKAGE
from pacsmooth.fingerprints.syntax import LIBRARY, Definition, File, imported_by, with_parents
from pacsmooth.runtime.errors import InputError, suggest
from pacsmooth.runtime.files import hash_json

# Their versions are recorded, and their files differ between equally good builds.
_LIBRARIES = ("torch", "torchvision", LIBRARY)
_IMPORTERS = ("__import__", "import_module", "run_path", "spec_from_file_location")


_first_read: ContextVar[dict[Path, bytes]] = ContextVar("first_read")


@contextmanager
def files_as_first_read() -> Iterator[None]:
    """Within the block, no edit can come between the hashing of a user's file and its import."""
    token = _first_read.set({})
    try:
        yield
    finally:
        _first_read.reset(token)


def split_reference(reference: str) -> Definition:
    """The module and the name. `nets/mine.py:make` is read as `nets.mine:make`."""
    module, _, name = reference.rpartition(":")
    module = module.removeprefix("./").removesuffix(".py").replace("/", ".")
    if not re.fullmatch(r"\w[\w-]*(\.\w[\w-]*)*", module) or not name.isidentifier():
        raise InputError(
            f"'{reference}' is not of the form module:name, such as my_net:build for the function build in "
            "my_net.py, in the working folder."
        )
    return module, name


def library_file(module: str) -> File | None:
    if _top(module) != LIBRARY:
        return None
    path = PACKAGE.joinpath(*module.split(".")[1:])
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return File(path, path.read_bytes()) if path.is_file() else None


class UserCode:
    """The file behind `module:name` and the user's own modules that it imports, sought in `folder` first."""

    def __init__(self, reference: str, folder: Path) -> None:
        self.reference, self.folder = reference, folder.resolve()
        self.module, self.name = split_reference(reference)
        self.files: dict[str, File] = {}
        if _top(self.module) in _LIBRARIES:
            return
        importlib.invalidate_caches()
        if (path := self._file_of(self.module)) is None:
            raise InputError(
                f"'{reference}' needs {self.module.replace('.', '/')}.py, which is neither in "
                f"{self.folder} nor installed."
            )
        self._collect(self.module, path)

    @property
    def byte_hash(self) -> str:
        return hash_json({name: hashlib.sha256(f.content).hexdigest() for name, f in self.files.items()})

    @cached_property
    def files_within_reach(self) -> dict[str, File]:
        """Code that changes `sys.path`, or computes what it imports, may run any Python file around it."""
        own = [file for file in self.files.values() if not _is_installed(file.path)]
        if not any(map(_imports_unseen, own)):
            return {}
        path = self.files[self.module].path
        root = (
            self.folder
            if path.is_relative_to(self.folder)
            else path.parents[max(0, self.module.count(".") - 1)]
        )
        found = {}
        for folder, inner, names in os.walk(root):
            inner[:] = [name for name in inner if _may_hold_own_code(Path(folder, name))]
            for path in (Path(folder, name) for name in names if name.endswith(".py")):
                with suppress(InputError, OSError):  # What cannot be parsed cannot be imported.
                    (file := _read(path)).parse()
                    found[f"/{path.relative_to(root).as_posix()}"] = file
        return found

    def own_files(self) -> list[Path]:
        """All that it can run of the user's own."""
        files = (self.files | self.files_within_reach).values()
        return [file.path for file in files if not _is_installed(file.path)]

    def definition(self) -> ast.FunctionDef | ast.ClassDef | None:
        """None if the module only imports or assigns the name."""
        body = self.files[self.module].parse().body if self.files else []
        definitions = [node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        return next((node for node in reversed(definitions) if node.name == self.name), None)

    def is_defined_in_folder(self) -> bool:
        """Whether a file of the user's own in `folder` defines the name, rather than importing it."""
        file = self.files.get(self.module)
        if file is None or _is_installed(file.path) or not file.path.is_relative_to(self.folder):
            return False
        return self.definition() is not None

    def check_name(self) -> None:
        """Catch a mistyped name without running anything."""
        if self.files:
            text = self.files[self.module].content.decode(errors="replace")
            if not re.search(rf"\b{self.name}\b|import \*|__getattr__|globals\(", text):
                raise self._no_such_name(re.findall(r"^(?:def|class) (\w+)", text, re.MULTILINE))

    def check_arguments(
        self, names: Sequence[str], keywords: Collection[str], offered: Collection[str]
    ) -> None:
        """Catch a plain function that cannot be called so, without running anything.

        It gets `names` in order, all the `keywords`, and those of the `offered` keywords that it asks for.
        """
        node = self.definition()
        if not isinstance(node, ast.FunctionDef) or node.decorator_list:
            return
        own = node.args
        positional = [each.arg for each in (*own.posonlyargs, *own.args)]
        if len(positional) < len(names) and not own.vararg:
            raise InputError(f"{self.reference} must take the arguments ({', '.join(names)}).")
        further = [*positional[len(names) :], *(each.arg for each in own.kwonlyargs)]
        for key in () if own.kwarg else keywords:
            if key not in further:
                cure = suggest(key, further) if further else "Add it after the others."
                raise InputError(f"{self.reference} has no argument '{key}'. {cure}")
        required = positional[len(names) : len(positional) - len(own.defaults)]
        required += [
            each.arg for each, value in zip(own.kwonlyargs, own.kw_defaults, strict=True) if not value
        ]
        for key in required:
            if key not in (*keywords, *offered):
                raise InputError(
                    f"{self.reference} must take the arguments ({', '.join(names)}), and nothing gives it "
                    f"'{key}'. Give that a default."
                )

    @contextmanager
    def loaded(self) -> Iterator[Any]:
        """The function or class. Within the block it can still import the user's other modules."""
        try:
            with self._imported() as module:
                if not callable(found := getattr(module, self.name, None)):
                    raise self._no_such_name(
                        [name for name, value in vars(module).items() if callable(value)]
                    )
                yield found
        except ModuleNotFoundError as error:
            raise InputError(
                f"'{self.reference}' needs the module '{error.name}'. Install it, or put it in {self.folder} "
                "and name it in an import statement."
            ) from None

    def load(self) -> Any:
        with self.loaded() as found:
            return found

    def _no_such_name(self, names: list[str]) -> InputError:
        return InputError(
            f"{self.module} has no function or class '{self.name}'. {suggest(self.name, names)}"
        )

    @contextmanager
    def _imported(self) -> Iterator[ModuleType]:
        """Run the very bytes that were hashed, whatever `sys.modules` and `__pycache__` hold.

        The folder stays off `sys.path`, so nothing else in it can run. `sys.modules` is put back afterwards.
        """
        finder = _Finder(self)
        hidden = finder.take_modules()
        before = set(sys.modules)
        sys.meta_path.insert(0, finder)
        try:
            module = importlib.import_module(self.module)
            if self.files and Path(module.__file__ or "") != self.files[self.module].path:
                raise InputError(f"Another module named '{self.module}' is already imported. Rename one.")
            yield module
            self._refuse_unhashed(sys.modules.keys() - before)
        finally:
            sys.meta_path.remove(finder)
            finder.take_modules()
            sys.modules.update(hidden)

    def _refuse_unhashed(self, modules: set[str]) -> None:
        """In a job, whose result would outlive an edit to such a file."""
        if _first_read.get(None) is None:
            return
        hashed = {file.path.resolve() for file in (self.files | self.files_within_reach).values()}
        for name in (name for name in modules if _top(name) not in _LIBRARIES):
            path = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "").resolve()
            if path.suffix == ".py" and path.is_file() and path not in hashed and not _is_installed(path):
                raise InputError(
                    f"'{self.reference}' runs {path}, which no import statement leads to, so an edit to it "
                    "would go unnoticed. Put its folder on PYTHONPATH, and import it by name."
                )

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
        self.files[module] = file = _read(path)
        imports = [".".join(filter(None, each)) for each in imported_by(module, file, file.parse())]
        for name in (each for imported in (module, *imports) for each in with_parents(imported)):
            if name in self.files or _top(name) in _LIBRARIES or _top(name) in sys.stdlib_module_names:
                continue
            if (found := self._file_of(name)) and not _is_installed(found):
                self._collect(name, found)


class _Finder:
    """Serves a source's own modules from memory."""

    def __init__(self, source: UserCode) -> None:
        self._source = source
        self._own = {name: file for name, file in source.files.items() if not _is_installed(file.path)}
        self._names = {each for name in self._own for each in with_parents(name)}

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


def _read(path: Path) -> File:
    return File(path, _first_read.get({}).setdefault(path, path.read_bytes()))


def _imports_unseen(file: File) -> bool:
    names = (
        ast.unparse(node) for node in ast.walk(file.parse()) if isinstance(node, ast.Name | ast.Attribute)
    )
    return any(name == "sys.path" or name.rpartition(".")[2] in _IMPORTERS for name in names)


def _may_hold_own_code(folder: Path) -> bool:
    is_foreign = folder == PACKAGE or (folder / "pyvenv.cfg").exists() or _is_installed(folder)
    return not (is_foreign or folder.name.startswith(".") or folder.name == "results")


def _top(module: str) -> str:
    return module.partition(".")[0]


def _is_installed(path: Path) -> bool:
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or path.is_relative_to(sysconfig.get_path("stdlib"))
