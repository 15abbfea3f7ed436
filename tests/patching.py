"""Faults that are made by changing the text of a module or a script.

The hooks swallow every error, so a patch that misses its target looks like a fault that was
survived. Each function here fails instead.
"""

import ast
import builtins
import importlib
import itertools
import os
import shlex
from contextlib import contextmanager

_versions = itertools.count(1)


class PatchedNothing(AssertionError):
    pass


def check_addition(package, module, addition):
    """Fails unless the module has all that the addition replaces or uses.

    `package` is the package's folder, and `module` a path in it. The addition may bring helpers
    of its own: private names that a later statement of it reads.
    """
    if not (package / module).is_file():
        raise PatchedNothing(f"there is no module {module}")
    parts = [package.name, *module.removesuffix(".py").split("/")]
    names = dict(vars(importlib.import_module(".".join(parts).removesuffix(".__init__"))))
    tree = ast.parse(addition)
    helpers = _helpers(tree)
    for name in _bound_names(tree):
        if name not in names and name not in helpers:
            raise PatchedNothing(f"{module} has no {name} to replace")
    for node in ast.walk(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            _evaluate(module, node, names)
    own = helpers | _local_names(tree)
    for node in ast.walk(tree):
        root = _root_name(node)
        if root and root not in own and not (isinstance(node, ast.Name) and root in vars(builtins)):
            _evaluate(module, node, names)


class Patch:
    """A module's text with an addition, and a receipt that shows whether it has been loaded."""

    def __init__(self, package, module, addition, receipts):
        check_addition(package, module, addition)
        self._module = module
        # As the file's time, this keeps Python from using the bytecode of another patch.
        self.version = next(_versions)
        self._receipt = receipts / f"patch-{self.version}"
        self._receipt.touch()
        self._receipt.chmod(0o666)
        os.utime(self._receipt, (0, 0))
        # This loads no module and opens no file, so the code under test cannot notice it.
        sign = f"__import__('posix').utime({str(self._receipt)!r})"
        self.text = f"{(package / module).read_text()}\n{sign}\n{addition}\n"

    @property
    def was_loaded(self):
        return self._receipt.stat().st_mtime > 0

    @contextmanager
    def expecting(self, *, loaded):
        """With None, it may be loaded or not."""
        yield
        if loaded and not self.was_loaded:
            raise PatchedNothing(f"the patched {self._module} was never loaded")
        if self.was_loaded and loaded is False:
            raise AssertionError(f"the patched {self._module} was loaded")


def sed(script, path):
    """A shell command that edits a file, and fails if that changes nothing."""
    return (
        f'( file={path}; before=$(cksum <"$file") && sed -i {shlex.quote(script)} "$file" && '
        '[ "$(cksum <"$file")" != "$before" ] || { echo "sed left $file as it was" >&2; false; } )'
    )


def _evaluate(module, node, names):
    text = ast.unparse(node)
    try:
        exec(text, names)
    except (ImportError, NameError, AttributeError, LookupError, TypeError) as error:
        raise PatchedNothing(f"{module} cannot offer `{text}`: {error!r}") from None


def _bound_names(node):
    """The names that code assigns or defines in its own scope."""
    if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
        yield node.name
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, (ast.Lambda, ast.comprehension)):
        for child in ast.iter_child_nodes(node):
            yield from _bound_names(child)


def _helpers(tree):
    private, helpers = set(), set()
    for statement in tree.body:
        helpers |= private & {
            node.id
            for node in ast.walk(statement)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
        }
        private |= {name for name in _bound_names(statement) if name.startswith("_")}
    return helpers


def _local_names(tree):
    """The parameters and variables of the addition's functions and comprehensions."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.ExceptHandler):
            names.add(node.name)
        elif isinstance(node, ast.comprehension):
            names.update(_bound_names(node.target))
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            for statement in node.body:
                names.update(_bound_names(statement))
    return names


def _root_name(node):
    """`a` for `a`, `a.b.c` or `a.b['c'] = ...`, all of which can be looked up with no effect."""
    is_item_set = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
    if is_item_set and isinstance(node.slice, ast.Constant):
        node = node.value
    while isinstance(node, ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None
