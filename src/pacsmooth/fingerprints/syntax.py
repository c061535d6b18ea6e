"""Fingerprints of Python code: a hash of the syntax of all that some definitions can reach.

Comments, docstrings and layout do not count, and nothing is run. A statement is left out only if it merely
defines a name that nothing reached ever mentions. Whatever may act on import always counts.
"""

import ast
import copy
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import hash_json
from pacsmooth.runtime.garbage import without_collecting

LIBRARY = "pacsmooth"
# A module and a name in it, where "*" stands for all of the module.
Definition = tuple[str, str]

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# The fields in which statements lie. No expression holds one.
_BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")
_HARMLESS_DECORATORS = {"cache", "contextmanager", "dataclass", "inference_mode", "lru_cache", "no_grad"}
# With these, code can reach a definition without spelling its name.
_REFLECTIVE_BUILTINS = {"globals", "locals", "vars", "eval", "exec", "getattr", "__import__"}
_REFLECTION = {"__dict__", "__globals__", "__subclasses__", "__init_subclass__", "metaclass"}
_REFLECTION |= {"attrgetter", "getmembers", "import_module", "methodcaller"}


@dataclass(frozen=True)
class File:
    path: Path
    content: bytes

    def parse(self) -> ast.Module:
        try:
            return ast.parse(self.content, self.path)
        except SyntaxError as error:
            raise InputError(f"{self.path}, line {error.lineno}, is not valid Python: {error.msg}.") from None


@dataclass(frozen=True)
class Fingerprint:
    """The user's files and the library's are hashed apart, since only the library changes on an upgrade."""

    own: str
    library: str

    def __str__(self) -> str:
        return "+".join(filter(None, (self.own, self.library)))


@without_collecting()
def fingerprint(
    roots: Iterable[Definition],
    find: Callable[[str], File | None],
    *,
    skip: Collection[Definition] = (),
    spare: Collection[str] = (),
) -> Fingerprint:
    """`find` gives a module's file, or None for one that is not followed.

    Definitions in `skip` never count. Methods named in `spare`, and the library's settings, count only if
    the reached code mentions them.
    """
    walk = _Walk(find, set(skip) - set(roots := list(roots)), spare)
    for module, name in roots:
        walk.load(module)
        walk.reached[module].add(name)
    walk.finish()

    def digest(library: bool) -> str:
        modules = (name for name in walk.pieces if _in_library(name) == library)
        texts = {name: [piece.text for piece in walk.pieces[name] if piece in walk.kept] for name in modules}
        texts = {name: kept for name, kept in texts.items() if kept}
        return hash_json(texts)[:12] if texts else ""

    return Fingerprint(own=digest(False), library=digest(True))


def imported_by(module: str, file: File, tree: ast.Module | ast.stmt) -> Iterator[Definition]:
    """Each import under `tree`. The name is empty for `import module`, and may be a submodule's."""
    parts = module.split(".")
    package = parts if file.path.name == "__init__.py" else parts[:-1]
    for node in _statements(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) - node.level + 1] if node.level else []
            origin = ".".join([*start, *filter(None, [node.module])])
            yield from ((origin, alias.name) if origin else (alias.name, "") for alias in node.names)


def with_parents(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[: depth + 1]) for depth in range(len(parts))]


@dataclass(eq=False)
class _Piece:
    """A top-level statement, one name of an import, or one member of a class."""

    module: str
    file: File
    node: ast.stmt
    # The names that it defines. None if it may do more, and so counts whenever its module is imported.
    defines: set[str] | None
    member: str | None = None
    is_setting: bool = False
    runs_imports: bool = False

    @cached_property
    def text(self) -> str:
        return _text(self.node)

    @cached_property
    def imports(self) -> list[Definition]:
        return list(imported_by(self.module, self.file, self.node))

    @cached_property
    def mentions(self) -> tuple[set[str], set[str]]:
        """Its plain names, and what it may look up on an object."""
        names, attributes = {self.member or ""}, set()
        for node in _nodes(self.node):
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
class _Walk:
    find: Callable[[str], File | None]
    skip: set[Definition]
    spare: Collection[str]
    pieces: dict[str, list[_Piece]] = field(default_factory=dict)
    kept: set[_Piece] = field(default_factory=set)
    # By module, the pieces that may yet be kept.
    waiting: dict[str, list[_Piece]] = field(default_factory=dict)
    reached: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    attributes: set[str] = field(default_factory=set)
    # Modules and packages that reached code holds as objects, so that any attribute may mean a name in them.
    held: set[str] = field(default_factory=set)
    reflective: bool = False

    def load(self, module: str, name: str = "") -> str:
        """Do as `from module import name` would. Returns the submodule that the name may be."""
        whole = f"{module}.{name}" if name.isidentifier() else module
        for each in [] if whole in self.pieces else with_parents(whole):
            if each not in self.pieces:
                self.pieces[each] = _pieces(each, file) if (file := self.find(each)) else []
                if self.pieces[each]:
                    self.waiting[each] = self._unless_skipped(each)
                for piece in self.pieces[each]:
                    for imported in piece.imports if piece.runs_imports else ():
                        self.load(*imported)
        return whole

    def finish(self) -> None:
        while wanted := [piece for module in self.waiting for piece in self._wanted(module)]:
            for piece in wanted:
                self._keep(piece)

    def _unless_skipped(self, module: str) -> list[_Piece]:
        skipped = {name for home, name in self.skip if home == module}
        return [piece for piece in self.pieces[module] if not (piece.defines and piece.defines <= skipped)]

    def _wanted(self, module: str) -> Iterator[_Piece]:
        names = self.reached[module]
        whole = "*" in names or (self.reflective and not _in_library(module))
        if not self.held.isdisjoint(with_parents(module)):
            names = names | self.attributes
        for piece in self.waiting[module]:
            is_idle = (piece.is_setting or piece.member in self.spare) and piece.member not in self.attributes
            if whole or (not is_idle and (piece.defines is None or not names.isdisjoint(piece.defines))):
                yield piece

    def _keep(self, piece: _Piece) -> None:
        names, attributes = piece.mentions
        self.kept.add(piece)
        self.waiting[piece.module].remove(piece)
        self.reached[piece.module] |= names
        self.attributes |= attributes
        if _REFLECTIVE_BUILTINS & names or _REFLECTION & (names | attributes):
            self.reached[piece.module].add("*")
            self.reflective |= not _in_library(piece.module)
        for origin, name in piece.imports:
            whole = self.load(origin, name)
            self.reached[origin].add(name)
            self.held.add(whole if name else origin.partition(".")[0])


def _in_library(module: str) -> bool:
    return module.partition(".")[0] == LIBRARY


@cache
def _pieces(module: str, file: File) -> list[_Piece]:
    piece = partial(_Piece, module, file)

    def split(statements: list[ast.stmt], runs: bool = True) -> Iterator[_Piece]:
        for node in filter(_does_something, statements):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    single = copy.copy(node)
                    single.names = [alias]
                    name = alias.asname or alias.name.partition(".")[0]
                    yield piece(single, None if name == "*" else {name}, runs_imports=runs)
            elif isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING" and not node.orelse:
                yield from split(node.body, runs=False)
            elif isinstance(node, ast.ClassDef):
                yield from split_class(node)
            elif isinstance(node, _FUNCTIONS) and node.name == "__getattr__" and not _in_library(module):
                yield piece(node, None)  # It can supply any name.
            else:
                yield piece(node, _defines(node))

    def split_class(node: ast.ClassDef) -> Iterator[_Piece]:
        members, node.body, defines = node.body, [], _defines(node)
        is_section = "Section" in map(ast.unparse, node.bases) or module.startswith(f"{LIBRARY}.settings.")
        holds_settings = is_section and _in_library(module)
        yield piece(node, defines)
        for member in filter(_does_something, members):
            if holds_settings and isinstance(member, ast.AnnAssign):
                yield piece(member, defines, ast.unparse(member.target), is_setting=True)
            else:
                yield piece(member, defines, member.name if isinstance(member, _FUNCTIONS) else None)

    return list(split(file.parse().body))


def _defines(node: ast.stmt) -> set[str] | None:
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        decorators = {ast.unparse(each).partition("(")[0].rpartition(".")[2] for each in node.decorator_list}
        return {node.name} if decorators <= _HARMLESS_DECORATORS else None
    if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'" and not node.orelse:
        return set()
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        written = [each for target in targets for each in _nodes(target)]
        acts = any(isinstance(each, ast.Call | ast.NamedExpr) for each in _nodes(node))
        if not acts and not any(isinstance(each, ast.Attribute | ast.Subscript) for each in written):
            return {each.id for each in written if isinstance(each, ast.Name)}
    return None


def _statements(tree: ast.Module | ast.stmt) -> Iterator[ast.AST]:
    """As `ast.walk`, but it does not enter expressions."""
    ahead = deque[ast.AST]([tree])
    while ahead:
        node = ahead.popleft()
        for block in _BLOCKS:
            ahead.extend(getattr(node, block, ()))
        yield node


def _nodes(tree: ast.AST) -> list[ast.AST]:
    """As `ast.walk`, in a third of its time."""
    nodes = [tree]
    for node in nodes:
        for name in node._fields:
            value = getattr(node, name)
            if isinstance(value, list):
                nodes += [each for each in value if isinstance(each, ast.AST)]
            elif isinstance(value, ast.AST) and name != "ctx":
                nodes.append(value)
    return nodes


def _does_something(node: object) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return not (is_docstring or isinstance(node, ast.Pass))


def _text(node: object) -> str:
    """Unlike `ast.dump`, this is the same in every version of Python."""
    if isinstance(node, list):
        return f"[{','.join(map(_text, filter(_does_something, node)))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return f"f{_text([each for each in node.values if _text(each) != ascii('')])}"
    fields = []
    for name in node._fields:
        value = getattr(node, name)
        if value and name != "ctx":
            fields.append(f"{name}={_text(value)}")
    return f"{type(node).__name__}({','.join(fields)})"
