"""Tell from source files whether a module's imports from another package would work. Nothing is run."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

_CATCHES_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}


@dataclass(frozen=True)
class Failure:
    """`importer` asks for `module`, which is absent, or else lacks `name`."""

    importer: str
    module: str
    name: str | None = None
    # Why what it tries instead fails too.
    fallback: Failure | None = None

    def __str__(self) -> str:
        what = (
            f"{self.name} from {self.module}, which does not have it"
            if self.name
            else f"{self.module}, which does not exist"
        )
        return f"{self.importer} imports {what}" + (
            f". Its fallback fails too: {self.fallback}" if self.fallback else ""
        )


class Importer:
    """`files` are Python sources by path, and `built` the modules that only a build makes.

    Only an import from one top-level package into another can fail: within itself, a package is taken to be whole.
    The imports of a module are followed if its name has `follow` in it.
    """

    def __init__(self, files: Mapping[str, bytes], built: Collection[str], follow: str) -> None:
        # A stub stands for a compiled module, and gives way to a source file.
        paths = sorted(files, reverse=True)
        self._paths = {path.rpartition(".")[0].replace("/", ".").removesuffix(".__init__"): path for path in paths}
        self._folders = {
            ".".join(name.split(".")[:end]) for name in self._paths for end in range(1, name.count(".") + 2)
        }
        self._built = built
        self._follow = follow
        self._results: dict[str, Failure | None] = {}
        self.statements = cache(lambda module: _parse(files[self._paths[module]]) if module in self._paths else None)

    def load(self, module: str) -> Failure | None:
        if module not in self._results and self._follow in module:
            # In a cycle, Python too finds the module already there.
            self._results[module] = None
            parent = module.rpartition(".")[0]
            self._results[module] = self.load(parent) or self.run(module, self.statements(module) or ())
        return self._results.get(module)

    def run(self, module: str, statements: Sequence[ast.stmt]) -> Failure | None:
        return next(filter(None, (self._execute(module, statement) for statement in statements)), None)

    def _execute(self, module: str, statement: ast.stmt) -> Failure | None:
        match statement:
            case ast.Import(names):
                return next(filter(None, (self._import(module, each.name, []) for each in names)), None)
            case ast.ImportFrom(source, names, level):
                is_package = "/__init__.py" in self._paths[module]
                base = module.split(".")[: len(module.split(".")) + is_package - level] if level else []
                return self._import(module, ".".join(filter(None, [*base, source])), [each.name for each in names])
            case ast.If(test, body, otherwise) if "TYPE_CHECKING" in ast.dump(test):
                return self.run(module, body if isinstance(test, ast.UnaryOp) else otherwise)
            case ast.If(_, body, otherwise):
                return self.run(module, otherwise) and self.run(module, body)
            case ast.With(items, body) if "suppress" not in ast.dump(items[0]):
                return self.run(module, body)
            case ast.Try(body, handlers, otherwise, final):
                if not (failure := self.run(module, body)):
                    return self.run(module, [*otherwise, *final])
                handler = next((each for each in handlers if _catches(each, failure)), None)
                if handler is None or any(isinstance(each, ast.Raise) for each in handler.body):
                    return failure
                second = self.run(module, [*handler.body, *final])
                return second and replace(failure, fallback=failure.fallback or second)
        return None

    def _import(self, importer: str, module: str, names: Sequence[str]) -> Failure | None:
        top = module.partition(".")[0]
        if top not in self._folders:
            return None
        if top != importer.partition(".")[0] and module not in self._built:
            if module not in self._folders:
                return Failure(importer, module)
            defined = self._names_in(module)
            for name in names if defined is not None else ():
                is_module = f"{module}.{name}" in self._folders or f"{module}.{name}" in self._built
                if not (is_module or name == "*" or name in (defined or ())):
                    return Failure(importer, module, name)
        return next(filter(None, map(self.load, [module, *(f"{module}.{name}" for name in names)])), None)

    def _names_in(self, module: str) -> set[str] | None:
        """None where a module can have any name."""
        if module not in self._paths:
            return set()
        statements = self.statements(module)
        names = {name for statement in statements or () for name in _bound_by(statement)}
        return None if statements is None or names & {"*", "__getattr__"} else names


def _parse(source: bytes) -> list[ast.stmt] | None:
    try:
        return ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):  # It may be for a later Python than this one.
        return None


def _catches(handler: ast.ExceptHandler, failure: Failure) -> bool:
    if handler.type is None:
        return True
    caught = {node.id for node in ast.walk(handler.type) if isinstance(node, ast.Name)}
    return bool(caught & _CATCHES_IMPORT_ERRORS - ({"ModuleNotFoundError"} if failure.name else set()))


def _bound_by(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    else:
        for child in ast.iter_child_nodes(node):
            yield from _bound_by(child)
