"""The code that a user names as `module:name`.

Its files are found and read without running them, and the import later runs the very bytes that were read.
"""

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
from pacsmooth.fingerprints.syntax import LIBRARY, Definition, SourceFile, imports_in, with_parent_packages
from pacsmooth.runtime.errors import InputError, did_you_mean
from pacsmooth.runtime.files import hash_json

# These libraries' files are not read: their versions are recorded, and equally good builds differ.
_LIBRARIES = ("torch", "torchvision", LIBRARY)
# With these functions, code can import a module that no import statement names.
_IMPORTERS = ("__import__", "import_module", "run_path", "spec_from_file_location")

_first_read: ContextVar[dict[Path, bytes]] = ContextVar("first_read")


@contextmanager
def files_as_first_read() -> Iterator[None]:
    """Within the block, make every read of a user's source file return the bytes of the first read.

    No edit can then come between the hashing of a file and its import.
    """
    token = _first_read.set({})
    try:
        yield
    finally:
        _first_read.reset(token)


def split_reference(reference: str) -> Definition:
    """Split a reference of the form `module:name` into (module, name), or raise InputError.

    A path also serves: `nets/mine.py:make` is read as `nets.mine:make`.
    """
    module, _, name = reference.rpartition(":")
    module = module.removeprefix("./").removesuffix(".py").replace("/", ".")
    if not re.fullmatch(r"\w[\w-]*(\.\w[\w-]*)*", module) or not name.isidentifier():
        raise InputError(
            f"'{reference}' is not of the form module:name, such as my_net:build for the function build in "
            "my_net.py, in the working folder."
        )
    return module, name


def library_file(module: str) -> SourceFile | None:
    """Return the source file of one of pacsmooth's own modules, or None for any other module name."""
    if _top_package(module) != LIBRARY:
        return None
    path = PACKAGE.joinpath(*module.split(".")[1:])
    # A folder without __init__.py is no package. Git leaves one behind, with its cache, where a package was.
    found = next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)
    return SourceFile(found, found.read_bytes()) if found else None


class UserCode:
    """The code behind `module:name`: that module's file, and the user's own modules that it imports.

    `files` holds them by module name. It is empty for a module of pacsmooth, torch or torchvision.
    """

    def __init__(self, reference: str, folder: Path) -> None:
        """Read, without running, the module of a `module:name` and the user's modules that it imports.

        `folder` is searched before `sys.path`. Raise InputError if the module is not found. Modules of
        pacsmooth, torch and torchvision are not read.
        """
        self.reference, self.folder = reference, folder.resolve()
        self.module, self.name = split_reference(reference)
        self.files: dict[str, SourceFile] = {}
        if _top_package(self.module) in _LIBRARIES:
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
        """Return one hash of the exact bytes of all the files, so that even a comment counts."""
        return hash_json({name: hashlib.sha256(f.content).hexdigest() for name, f in self.files.items()})

    @cached_property
    def files_for_hidden_imports(self) -> dict[str, SourceFile]:
        """Return all the Python files around the user's code if it has hidden imports, and otherwise none.

        Code that changes `sys.path`, or computes what it imports, may run any of those files. Each key is a
        file's path within the working folder, or within the code's own folder if that lies elsewhere.
        """
        own = [file for file in self.files.values() if not _is_installed(file.path)]
        if not any(map(_has_hidden_imports, own)):
            return {}
        path = self.files[self.module].path
        root = self.folder
        if not path.is_relative_to(root):
            root = path.parents[max(0, self.module.count(".") - 1)]
        found = {}
        for folder, subfolders, names in os.walk(root):
            subfolders[:] = [name for name in subfolders if _may_hold_own_code(Path(folder, name))]
            for path in (Path(folder, name) for name in names if name.endswith(".py")):
                with suppress(InputError, OSError):  # A file that cannot be parsed cannot be imported.
                    (file := _read(path)).parse()
                    found[f"/{path.relative_to(root).as_posix()}"] = file
        return found

    def own_files(self) -> list[Path]:
        """Return the paths of all the user's own files that the code can run, leaving out installed ones."""
        files = (self.files | self.files_for_hidden_imports).values()
        return [file.path for file in files if not _is_installed(file.path)]

    def is_defined_in_folder(self) -> bool:
        """Return whether this `module:name` is a `def` or `class` in a user's own file in `self.folder`."""
        file = self.files.get(self.module)
        if file is None or _is_installed(file.path) or not file.path.is_relative_to(self.folder):
            return False
        return self._definition() is not None

    def check_name(self) -> None:
        """Raise InputError if, for this `module:name`, the module's text shows that it lacks `name`.

        Nothing is run.
        """
        if self.files:
            text = self.files[self.module].content.decode(errors="replace")
            if not re.search(rf"\b{self.name}\b|import \*|__getattr__|globals\(", text):
                raise self._no_such_name(re.findall(r"^(?:def|class) (\w+)", text, re.MULTILINE))

    def check_arguments(
        self, arguments: Sequence[str], keywords: Collection[str], offered: Collection[str]
    ) -> None:
        """Raise InputError if the user's function cannot be called with these arguments. Nothing is run.

        The function will get the `arguments` by position, all the `keywords`, and those of the `offered`
        keywords that it names. A class or a decorated function is not checked.
        """
        node = self._definition()
        if not isinstance(node, ast.FunctionDef) or node.decorator_list:
            return
        signature = node.args
        must_take = f"{self.reference} must take the arguments ({', '.join(arguments)})"
        positional = [each.arg for each in (*signature.posonlyargs, *signature.args)]
        if len(positional) < len(arguments) and not signature.vararg:
            raise InputError(f"{must_take}.")
        keyword_only = [each.arg for each in signature.kwonlyargs]
        further = positional[len(arguments) :] + keyword_only
        for key in () if signature.kwarg else keywords:
            if key not in further:
                cure = did_you_mean(key, further) if further else "Add it after the others."
                raise InputError(f"{self.reference} has no argument '{key}'. {cure}")
        required = positional[len(arguments) : len(positional) - len(signature.defaults)]
        required += [key for key, value in zip(keyword_only, signature.kw_defaults, strict=True) if not value]
        for key in required:
            if key not in (*keywords, *offered):
                start = (
                    f"{must_take}, and nothing gives it" if arguments else f"Nothing gives {self.reference}"
                )
                raise InputError(f"{start} '{key}'. Give that a default.")

    @contextmanager
    def loaded(self) -> Iterator[Any]:
        """Import the module, and yield the function or class that the reference names.

        Within the block, that code can still import the user's other modules.
        """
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
        """Import the module, and return the function or class that the reference names."""
        with self.loaded() as found:
            return found

    def _definition(self) -> ast.FunctionDef | ast.ClassDef | None:
        """Return the syntax of the named function or class, or None if no top-level statement defines it.

        A name that the module only imports or assigns gives None.
        """
        body = self.files[self.module].parse().body if self.files else []
        definitions = [node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        return next((node for node in reversed(definitions) if node.name == self.name), None)

    def _no_such_name(self, names: list[str]) -> InputError:
        """Return the error which says that the module lacks the name, and suggests one of its `names`."""
        return InputError(
            f"{self.module} has no function or class '{self.name}'. {did_you_mean(self.name, names)}"
        )

    @contextmanager
    def _imported(self) -> Iterator[ModuleType]:
        """Import the module from the very bytes that were hashed, and yield it.

        `sys.modules` and `__pycache__` are not trusted. The folder stays off `sys.path`, so nothing else in
        it can run. The entries of `sys.modules` under the user's module names are put back afterwards.
        """
        finder = _Finder(self)
        hidden = finder.pop_modules()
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
            finder.pop_modules()
            sys.modules.update(hidden)

    def _refuse_unhashed(self, modules: set[str]) -> None:
        """Raise InputError if any of these newly imported modules is a file of the user's that is not hashed.

        The check runs only within `files_as_first_read`, as in a job, whose result would outlive an edit to
        such a file.
        """
        if _first_read.get(None) is None:
            return
        hashed = {file.path.resolve() for file in (self.files | self.files_for_hidden_imports).values()}
        for name in (name for name in modules if _top_package(name) not in _LIBRARIES):
            path = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "").resolve()
            if path.suffix == ".py" and path.is_file() and path not in hashed and not _is_installed(path):
                raise InputError(
                    f"'{self.reference}' runs {path}, which no import statement leads to, so an edit to it "
                    "would go unnoticed. Put its folder on PYTHONPATH, and import it by name."
                )

    def find_spec(self, module: str) -> ModuleSpec | None:
        """Return the module's import spec, looking in `folder` first, or None if there is no such module.

        Unlike importlib's `find_spec`, this imports no parent packages and ignores `sys.modules`.
        """
        top, *inner = module.split(".")
        spec = PathFinder.find_spec(top, [str(self.folder), *sys.path])
        others = (finder for finder in sys.meta_path if not isinstance(finder, _Finder))
        spec = spec or next(filter(None, (finder.find_spec(top, None) for finder in others)), None)
        for part in inner:
            folders = list(spec.submodule_search_locations or []) if spec else []
            spec = PathFinder.find_spec(part, folders) if folders else None
        return spec

    def _file_of(self, module: str) -> Path | None:
        """Return the path of the module's .py file, or None if it has none."""
        spec = self.find_spec(module)
        return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None

    def _collect(self, module: str, path: Path) -> None:
        """Add the module to `files`, and recursively every module of the user's own that it imports."""
        self.files[module] = file = _read(path)
        imports = [".".join(filter(None, each)) for each in imports_in(module, file, file.parse())]
        for name in (each for imported in (module, *imports) for each in with_parent_packages(imported)):
            if (
                name in self.files
                or _top_package(name) in _LIBRARIES
                or _top_package(name) in sys.stdlib_module_names
            ):
                continue
            if (found := self._file_of(name)) and not _is_installed(found):
                self._collect(name, found)


class _Finder:
    """An import finder that serves the user's own modules from the bytes that `UserCode` has read."""

    def __init__(self, code: UserCode) -> None:
        """Collect the modules of `code` that are not installed, with the names of their parent packages."""
        self._code = code
        self._own = {name: file for name, file in code.files.items() if not _is_installed(file.path)}
        self._names = {each for name in self._own for each in with_parent_packages(name)}

    def pop_modules(self) -> dict[str, ModuleType]:
        """Remove from `sys.modules` all modules under the user's top-level names, and return them by name."""
        names = [name for name in list(sys.modules) if _top_package(name) in self._names]
        return {name: sys.modules.pop(name) for name in names}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return the import spec for one of the user's own modules or packages, and None for any other."""
        if file := self._own.get(name):
            return spec_from_file_location(name, file.path, loader=_Loader(name, file))
        if name in self._names and (found := self._code.find_spec(name)) and found.origin is None:
            package = ModuleSpec(name, None)  # The package is a folder with no __init__.py.
            package.submodule_search_locations = list(found.submodule_search_locations or [])
            return package
        return None


class _Loader(SourceFileLoader):
    """An import loader that runs a file's bytes as they were read earlier."""

    def __init__(self, name: str, file: SourceFile) -> None:
        """Prepare to load the module `name` from the content of `file`."""
        super().__init__(name, str(file.path))
        self._content = file.content

    def get_code(self, fullname: str | None) -> CodeType:
        """Compile the bytes that were read earlier, ignoring the disk and `__pycache__`."""
        return compile(self._content, self.path, "exec", dont_inherit=True)


def _read(path: Path) -> SourceFile:
    """Read a source file. Within `files_as_first_read`, its content is that of the first read."""
    return SourceFile(path, _first_read.get({}).setdefault(path, path.read_bytes()))


def _has_hidden_imports(file: SourceFile) -> bool:
    """Return whether the file mentions `sys.path`, or a function that imports by a computed name or path."""
    names = (
        ast.unparse(node) for node in ast.walk(file.parse()) if isinstance(node, ast.Name | ast.Attribute)
    )
    return any(name == "sys.path" or name.rpartition(".")[2] in _IMPORTERS for name in names)


def _may_hold_own_code(folder: Path) -> bool:
    """Return False for hidden folders, `results`, virtual environments, installed code and pacsmooth."""
    is_foreign = folder == PACKAGE or (folder / "pyvenv.cfg").exists() or _is_installed(folder)
    return not (is_foreign or folder.name.startswith(".") or folder.name == "results")


def _top_package(module: str) -> str:
    """Return the first part of a dotted module name."""
    return module.partition(".")[0]


def _is_installed(path: Path) -> bool:
    """Return whether the path lies in an installed package or in Python's standard library."""
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or path.is_relative_to(sysconfig.get_path("stdlib"))
