"""Fingerprints of Python code: a hash of the syntax of all that some definitions can reach.

Comments, docstrings and layout do not count, and nothing is run. A statement is left out only if it merely
defines a name that nothing reached ever mentions. Whatever may act on import always counts.
"""

import ast
import copy
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pacsmooth.runtime.errors import InputError
from pacsmooth.runtime.files import hash_json

LIBRARY = "pacsmooth"
# A module and a name in it, where "*" stands for all of the module.
Definition = tuple[str, str]

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_HARMLESS_DECORATORS = {"cache", "contextmanager", "dataclass", "inference_mode", "lru_cache", "no_grad"}
# With these, code can reach a definition without spelling its name.
_REFLECTION = {"globals", "locals", "vars", "eval", "exec", "getattr", "import_module", "__import__"}
_REFLECTION |= {"__dict__", "__globals__", "__subclasses__", "__init_subclass__", "metaclass", "getmembers"}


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


def fingerprint(
    roots: Iterable[Definition],
    find: Callable[[str], File | None],
    *,
    skip: Collection[Definition] = (),
    spare: Collection[str] = (),
) -> Fingerprint:
    """`find` gives a module's file, or None for one that is not followed.

    Definitions in `skip` never count. Methods named in `spare`, and the fields of settings, count only if
    the reached code mentions them.
    """
    walk = _Walk(find, set(skip) - set(roots := list(roots)), spare)
    walk.reached |= set(roots)
    for module, _ in roots:
        walk.load(module)
    walk.finish()

    def digest(library: bool) -> str:
        modules = (name for name in walk.pieces if (name.partition(".")[0] == LIBRARY) == library)
        texts = {name: [piece.text for piece in walk.pieces[name] if piece in walk.kept] for name in modules}
        texts = {name: kept for name, kept in texts.items() if kept}
        return hash_json(texts)[:12] if texts else ""

    return Fingerprint(own=digest(False), library=digest(True))


def imported_by(module: str, file: File, tree: ast.AST) -> Iterator[Definition]:
    """Each import under `tree`. The name is empty for `import module`, and may be a submodule's."""
    parts = module.split(".")
    package = parts if file.path.name == "__init__.py" else parts[:-1]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) - node.level + 1] if node.level else []
            origin = ".".join([*start, *filter(None, [node.module])])
            yield from ((origin, alias.name) if origin else (alias.name, "") for alias in node.names)


def with_parents(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[: depth + 1]) for depth in range(len(parts))]


@dataclass(frozen=True, eq=False)
class _Piece:
    """A top-level statement, one name of an import, or one member of a class."""

    text: str
    # The names that it defines. None if it may do more, and so counts whenever its module is imported.
    defines: frozenset[str] | None
    member: str | None
    is_setting: bool
    names: frozenset[str]
    attributes: frozenset[str]
    imports: tuple[Definition, ...]
    runs_imports: bool


@dataclass
class _Walk:
    find: Callable[[str], File | None]
    skip: set[Definition]
    spare: Collection[str]
    pieces: dict[str, tuple[_Piece, ...]] = field(default_factory=dict)
    kept: set[_Piece] = field(default_factory=set)
    reached: set[Definition] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    # Modules that reached code holds as objects, so that any attribute may mean a name in them.
    held: set[str] = field(default_factory=set)
    reflective: bool = False

    def load(self, module: str) -> None:
        for name in with_parents(module):
            if name not in self.pieces:
                self.pieces[name] = _pieces(name, file) if (file := self.find(name)) else ()
                for piece in self.pieces[name]:
                    for origin, imported in piece.imports if piece.runs_imports else ():
                        self.load(f"{origin}.{imported}" if imported.isidentifier() else origin)

    def finish(self) -> None:
        while wanted := [
            (module, piece)
            for module, pieces in self.pieces.items()
            for piece in pieces
            if piece not in self.kept and self._is_wanted(module, piece)
        ]:
            for module, piece in wanted:
                self._keep(module, piece)

    def _is_wanted(self, module: str, piece: _Piece) -> bool:
        if (module, "*") in self.reached or (self.reflective and module.partition(".")[0] != LIBRARY):
            return not any((module, name) in self.skip for name in piece.defines or ())
        if (piece.is_setting or piece.member in self.spare) and piece.member not in self.attributes:
            return False
        return piece.defines is None or any(
            (module, name) not in self.skip
            and ((module, name) in self.reached or (module in self.held and name in self.attributes))
            for name in piece.defines
        )

    def _keep(self, module: str, piece: _Piece) -> None:
        self.kept.add(piece)
        self.reached |= {(module, name) for name in piece.names}
        self.attributes |= piece.attributes
        if _REFLECTION & (piece.names | piece.attributes):
            self.reached.add((module, "*"))
            self.reflective |= module.partition(".")[0] != LIBRARY
        for origin, name in piece.imports:
            self.load(whole := f"{origin}.{name}" if name.isidentifier() else origin)
            self.reached.add((origin, name))
            self.held |= {whole} if name else set(with_parents(origin))
            # `package.module.name` needs no import of its own, if another file has made one.
            self.held |= {each for each in self.pieces if each.startswith(f"{whole}.")}


@cache
def _pieces(module: str, file: File) -> tuple[_Piece, ...]:
    def piece(node: ast.AST, defines: set[str] | None, member: str | None = None, **flags: bool) -> _Piece:
        nodes = list(ast.walk(node))
        attributes = {each.attr for each in nodes if isinstance(each, ast.Attribute)}
        attributes |= {
            each.arg for each in nodes if isinstance(each, ast.keyword) and each.arg == "metaclass"
        }
        attributes |= {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
        names = {each.id for each in nodes if isinstance(each, ast.Name)} | {member or ""}
        return _Piece(
            text=_text(node),
            defines=None if defines is None else frozenset(defines),
            member=member,
            is_setting=flags.get("is_setting", False),
            names=frozenset(names),
            attributes=frozenset(attributes),
            imports=tuple(imported_by(module, file, node)),
            runs_imports=flags.get("runs_imports", False),
        )

    def split(statements: list[ast.stmt], runs: bool = True) -> Iterator[_Piece]:
        for node in statements:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    single = copy.copy(node)
                    single.names = [alias]
                    name = alias.asname or alias.name.partition(".")[0]
                    yield piece(single, None if name == "*" else {name}, runs_imports=runs)
            elif isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING" and not node.orelse:
                yield from split(node.body, runs=False)
            elif isinstance(node, ast.ClassDef):
                members, node.body, defines = node.body, [], _defines(node)
                holds_settings = module.startswith(f"{LIBRARY}.settings.") or "Section" in map(
                    ast.unparse, node.bases
                )
                yield piece(node, defines)
                for member in members:
                    if holds_settings and isinstance(member, ast.AnnAssign):
                        yield piece(member, defines, ast.unparse(member.target), is_setting=True)
                    else:
                        yield piece(member, defines, member.name if isinstance(member, _FUNCTIONS) else None)
            else:
                yield piece(node, _defines(node))

    return tuple(split(_WithoutDocstrings().visit(file.parse()).body))


def _defines(node: ast.stmt) -> set[str] | None:
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        decorators = {ast.unparse(each).partition("(")[0].rpartition(".")[2] for each in node.decorator_list}
        is_hook = node.name == "__getattr__"
        return {node.name} if decorators <= _HARMLESS_DECORATORS and not is_hook else None
    if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'" and not node.orelse:
        return set()
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        written = [each for target in targets for each in ast.walk(target)]
        acts = any(isinstance(each, ast.Call | ast.NamedExpr) for each in ast.walk(node))
        if not acts and not any(isinstance(each, ast.Attribute | ast.Subscript) for each in written):
            return {each.id for each in written if isinstance(each, ast.Name)}
    return None


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_Pass(self, node: ast.Pass) -> None:
        return None


def _text(node: object) -> str:
    """Unlike `ast.dump`, this is the same in every version of Python."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return f"f{_text([each for each in node.values if _text(each) != ascii('')])}"
    if isinstance(node, list):
        return f"[{','.join(map(_text, node))}]"
    if isinstance(node, ast.AST):
        fields = (
            f"{name}={_text(value)}" for name, value in ast.iter_fields(node) if value and name != "ctx"
        )
        return f"{type(node).__name__}({','.join(fields)})"
    return ascii(node)
