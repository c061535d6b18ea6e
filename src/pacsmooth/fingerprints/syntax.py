"""Fingerprints of Python code: a hash of the syntax of everything that some definitions can reach.

Comments, docstrings and layout do not count, and nothing is run. A statement is left out only if it merely
defines a name that the reached code never mentions. A statement that may act on import always counts.
"""

import ast
import copy
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import hash_json
from pacsmooth.runtime.garbage import gc_paused

LIBRARY = "pacsmooth"
# A definition is (module, name). The name "*" stands for all of the module.
Definition = tuple[str, str]

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# These decorators only wrap a definition. Any other may also register it somewhere, and so acts on import.
_HARMLESS_DECORATORS = {"cache", "contextmanager", "dataclass", "inference_mode", "lru_cache", "no_grad"}
# With these names, code can reach a definition without spelling its name.
_REFLECTIVE_BUILTINS = {"globals", "locals", "vars", "eval", "exec", "getattr", "__import__"}
_REFLECTION = {"__dict__", "__globals__", "__subclasses__", "__init_subclass__", "metaclass"}
_REFLECTION |= {"attrgetter", "getmembers", "import_module", "methodcaller"}


@dataclass(frozen=True)
class SourceFile:
    """A Python source file: its path, and its bytes as they were when it was read."""

    path: Path
    content: bytes

    def parse(self) -> ast.Module:
        """Return a new syntax tree of the content. Raise InputError if the content is not valid Python."""
        try:
            return ast.parse(self.content, self.path)
        except SyntaxError as error:
            raise InputError(f"{self.path}, line {error.lineno}, is not valid Python: {error.msg}.") from None


@gc_paused()
def fingerprint(
    roots: Iterable[Definition],
    find: Callable[[str], SourceFile | None],
    *,
    skip: Collection[Definition] = (),
    optional_methods: Collection[str] = (),
) -> str:
    """Return a short hash of the syntax of all the code that the definitions in `roots` can reach.

    The user's files and the library's are hashed apart, since only the library changes on an upgrade. Where
    both are reached, the result is "<user's hash>+<library's hash>".

    - `find` returns a module's file, or None for a module that is not followed.
    - `skip` holds definitions that never count, unless they are roots.
    - `optional_methods` names the methods that count only if the reached code mentions them, as the fields
      of the library's settings do. Any other method counts whenever its class does.
    """
    roots = list(roots)
    search = _ReachableCode(find, set(skip) - set(roots), optional_methods=optional_methods)
    for module, name in roots:
        search.load(module)
        search.mentioned_names[module].add(name)
    search.reach_all()
    return "+".join(filter(None, (search.digest(of_library=False), search.digest(of_library=True))))


def imports_in(module: str, file: SourceFile, tree: ast.Module | ast.stmt) -> Iterator[Definition]:
    """Yield (imported module, imported name) for each import in `tree`, which is code of `module` in `file`.

    Relative imports are made absolute. The name is empty for `import module`, and may be a submodule's.
    """
    parts = module.split(".")
    package = parts if file.path.name == "__init__.py" else parts[:-1]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) - node.level + 1] if node.level else []
            origin = ".".join([*start, *filter(None, [node.module])])
            yield from ((origin, alias.name) if origin else (alias.name, "") for alias in node.names)


def with_parent_packages(module: str) -> list[str]:
    """Return the module's parent packages and then the module, as in ["a", "a.b", "a.b.c"] for "a.b.c"."""
    parts = module.split(".")
    return [".".join(parts[: depth + 1]) for depth in range(len(parts))]


@dataclass(eq=False)
class _Piece:
    """A piece of code counts in a fingerprint either wholly or not at all.

    It is a top-level statement, one name of an import, a class's header, or one member of a class.
    """

    module: str
    file: SourceFile
    node: ast.stmt
    # These are the top-level names that the piece defines. None means that the piece may do more than define
    # names, and so counts whenever its module is imported.
    defines: set[str] | None
    # A method, or a field of the library's settings, has its name here.
    member: str | None = None
    is_setting: bool = False
    # This is true of a top-level import, unless it lies under `if TYPE_CHECKING`.
    runs_imports: bool = False

    @cached_property
    def text(self) -> str:
        """Return the piece's syntax as the text that is hashed, without docstrings or layout."""
        return _canonical_text(self.node)

    @cached_property
    def imports(self) -> list[Definition]:
        """Return (imported module, imported name) for each import anywhere in the piece."""
        return list(imports_in(self.module, self.file, self.node))

    @cached_property
    def mentions(self) -> tuple[set[str], set[str]]:
        """Return (the plain names that the piece uses, the attributes that it may look up on any object).

        Every string constant counts as a possible attribute.
        """
        names, attributes = {self.member or ""}, set()
        for node in ast.walk(self.node):
            if isinstance(node, ast.Name):
                names.add(node.id)
            elif isinstance(node, ast.Attribute):
                attributes.add(node.attr)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                attributes.add(node.value)
            elif isinstance(node, ast.keyword) and node.arg == "metaclass":
                attributes.add(node.arg)
        return names, attributes


@dataclass
class _ReachableCode:
    """A search for the pieces of code that some definitions can reach, through names and imports."""

    find: Callable[[str], SourceFile | None]
    skip: set[Definition]
    optional_methods: Collection[str]
    # These hold, by loaded module, all its pieces and those that may yet be reached.
    pieces: dict[str, list[_Piece]] = field(default_factory=dict)
    waiting: dict[str, list[_Piece]] = field(default_factory=dict)
    kept: set[_Piece] = field(default_factory=set)
    # The kept pieces mention these names of each module, and these attributes of any object.
    mentioned_names: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    mentioned_attributes: set[str] = field(default_factory=set)
    # The kept pieces hold these modules and packages as objects, so any attribute may mean a name in them.
    held_modules: set[str] = field(default_factory=set)
    # Once the user's code computes names, as with `getattr`, all of the user's loaded modules count whole.
    user_computes_names: bool = False

    def load(self, module: str, name: str = "") -> str:
        """Parse, without running, every module that `from module import name` would run, into `self.pieces`.

        Return "module.name", which may be a submodule, or just `module` if `name` is empty or "*".
        """
        dotted = f"{module}.{name}" if name.isidentifier() else module
        for each in [] if dotted in self.pieces else with_parent_packages(dotted):
            if each not in self.pieces:
                self.pieces[each] = _split_module(each, file) if (file := self.find(each)) else []
                if self.pieces[each]:
                    self.waiting[each] = self._unskipped_pieces(each)
                for piece in self.pieces[each]:
                    for imported in piece.imports if piece.runs_imports else ():
                        self.load(*imported)
        return dotted

    def reach_all(self) -> None:
        """Add to `kept` every piece of code that the names mentioned so far lead to, even indirectly."""
        while reached := [piece for module in self.waiting for piece in self._newly_reached(module)]:
            for piece in reached:
                self._keep(piece)

    def digest(self, of_library: bool) -> str:
        """Return a short hash of the reached code: pacsmooth's if `of_library`, or else the user's.

        Return "" if no such code was reached.
        """
        texts = {
            module: kept
            for module, pieces in self.pieces.items()
            if _in_library(module) == of_library
            and (kept := [piece.text for piece in pieces if piece in self.kept])
        }
        return hash_json(texts)[:12] if texts else ""

    def _unskipped_pieces(self, module: str) -> list[_Piece]:
        """Return the module's statements and class members, except those that only define names in `skip`."""
        skipped = {name for home, name in self.skip if home == module}
        return [piece for piece in self.pieces[module] if not (piece.defines and piece.defines <= skipped)]

    def _newly_reached(self, module: str) -> Iterator[_Piece]:
        """Yield the module's unreached statements that reached code mentions, or that may act on import."""
        names = self.mentioned_names[module]
        counts_whole = "*" in names or (self.user_computes_names and not _in_library(module))
        if not self.held_modules.isdisjoint(with_parent_packages(module)):
            names = names | self.mentioned_attributes
        for piece in self.waiting[module]:
            is_optional = piece.is_setting or piece.member in self.optional_methods
            is_unused = is_optional and piece.member not in self.mentioned_attributes
            is_reached = piece.defines is None or not names.isdisjoint(piece.defines)
            if counts_whole or (is_reached and not is_unused):
                yield piece

    def _keep(self, piece: _Piece) -> None:
        """Mark a piece of code for hashing, record the names that it uses, and parse what it imports."""
        names, attributes = piece.mentions
        self.kept.add(piece)
        self.waiting[piece.module].remove(piece)
        self.mentioned_names[piece.module] |= names
        self.mentioned_attributes |= attributes
        if _REFLECTIVE_BUILTINS & names or _REFLECTION & (names | attributes):
            self.mentioned_names[piece.module].add("*")
            self.user_computes_names |= not _in_library(piece.module)
        for origin, name in piece.imports:
            dotted = self.load(origin, name)
            self.mentioned_names[origin].add(name)
            self.held_modules.add(dotted if name else origin.partition(".")[0])


def _in_library(module: str) -> bool:
    """Return whether the module is one of pacsmooth's own."""
    return module.partition(".")[0] == LIBRARY


@cache
def _split_module(module: str, file: SourceFile) -> list[_Piece]:
    """Parse the module's file, and return its pieces in order: statements, imported names, class members."""
    piece = partial(_Piece, module, file)

    def split(statements: list[ast.stmt], runs_imports: bool = True) -> Iterator[_Piece]:
        """Yield these top-level statements as pieces to hash: one each, or one per imported name or member.

        `runs_imports` is False under TYPE_CHECKING, where imports do not run.
        """
        for node in filter(_does_something, statements):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    single = copy.copy(node)
                    single.names = [alias]
                    name = alias.asname or alias.name.partition(".")[0]
                    yield piece(single, None if name == "*" else {name}, runs_imports=runs_imports)
            elif isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING" and not node.orelse:
                yield from split(node.body, runs_imports=False)
            elif isinstance(node, ast.ClassDef):
                yield from split_class(node)
            elif isinstance(node, _FUNCTIONS) and node.name == "__getattr__" and not _in_library(module):
                yield piece(node, None)  # A module's `__getattr__` can supply any name.
            else:
                yield piece(node, _defined_names(node))

    def split_class(node: ast.ClassDef) -> Iterator[_Piece]:
        """Yield a piece for the class's header and one for each member. This empties the node's body."""
        members, node.body, defines = node.body, [], _defined_names(node)
        is_section = "Section" in map(ast.unparse, node.bases) or module.startswith(f"{LIBRARY}.settings.")
        holds_settings = is_section and _in_library(module)
        yield piece(node, defines)
        for member in filter(_does_something, members):
            if holds_settings and isinstance(member, ast.AnnAssign):
                yield piece(member, defines, ast.unparse(member.target), is_setting=True)
            else:
                yield piece(member, defines, member.name if isinstance(member, _FUNCTIONS) else None)

    return list(split(file.parse().body))


def _defined_names(node: ast.stmt) -> set[str] | None:
    """Return the names that a top-level statement defines, or None if it may also have other effects."""
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        decorators = {ast.unparse(each).partition("(")[0].rpartition(".")[2] for each in node.decorator_list}
        return {node.name} if decorators <= _HARMLESS_DECORATORS else None
    if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'" and not node.orelse:
        return set()
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        written = [each for target in targets for each in ast.walk(target)]
        has_effects = any(isinstance(each, ast.Call | ast.NamedExpr) for each in ast.walk(node))
        if not has_effects and not any(isinstance(each, ast.Attribute | ast.Subscript) for each in written):
            return {each.id for each in written if isinstance(each, ast.Name)}
    return None


def _does_something(node: object) -> bool:
    """Return False for `pass` and for a bare constant, such as a docstring, and True for anything else."""
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return not (is_docstring or isinstance(node, ast.Pass))


def _canonical_text(node: object) -> str:
    """Return a syntax tree as text for hashing, without its docstrings, `pass` statements and layout.

    Unlike the text of `ast.dump`, this text is the same in every version of Python.
    """
    if isinstance(node, list):
        return f"[{','.join(map(_canonical_text, filter(_does_something, node)))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return f"f{_canonical_text([each for each in node.values if _canonical_text(each) != ascii('')])}"
    fields = []
    for name in node._fields:
        value = getattr(node, name)
        if value and name != "ctx":
            fields.append(f"{name}={_canonical_text(value)}")
    return f"{type(node).__name__}({','.join(fields)})"
