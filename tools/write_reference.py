"""Writes docs/reference.md from the signatures and docstrings of `controller`, and from two CRDs.

It reads source and imports none of it, so that aliases keep their names and every Python agrees.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/reference.md"
MODULES = (
    "controller",
    "controller.errors",
    "controller.predicates",
    "controller.meta",
    "controller.manifests",
    "controller.webhooks",
    "controller.logs",
    "controller.types",
    "controller.testing",
    "controller.testing.plugin",
)
CRDS = {"Queue": "moorage.dev_queues.yaml", "QueueReport": "moorage.dev_queuereports.yaml"}
# The library makes these, so their constructors are not for users. Nor are these methods.
MADE_BY_US = {"Cluster", "ExecProcess", "FakeContext", "Informer", "PortForward", "Recorder"}
INTERNAL = {"Controller.attach", "Resource.model_post_init"}
WIDTH = 100  # characters, as in the source
INTRODUCTION = """\
# API reference

Every public name of `controller`, and the fields of Queue and QueueReport. \
[The library](library.md) and [Teams](teams.md) show how they work together. `make manifests` \
writes this page from the source.

In signatures, `R` stands for one `Resource` class throughout a call, and `T` for that or a dict. \
`C`, `S`, `Served` and `Stored` are type variables too. Every other type of ours has an entry, \
under the module to import it from."""

Function = ast.FunctionDef | ast.AsyncFunctionDef


class Definition(NamedTuple):
    module: str
    name: str
    nodes: list[ast.stmt]
    """More than one if it is overloaded."""
    doc: str


@cache
def source(module: str) -> ast.Module:
    path = ROOT / module.replace(".", "/")
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(path.read_text(encoding="utf-8"))


def definitions(module: str, body: Sequence[ast.stmt]) -> dict[str, Definition]:
    found: dict[str, Definition] = {}
    for node, following in zip(body, [*body[1:], None], strict=True):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                doc = ast.get_docstring(node) or ""
            case ast.Assign(
                [ast.Name(name) | ast.Attribute(ast.Name("self"), name)]
            ) | ast.AnnAssign(ast.Name(name) | ast.Attribute(ast.Name("self"), name)):
                doc = ast.get_docstring(ast.Module([following], [])) or "" if following else ""
            case _:
                continue
        earlier = found.get(name, Definition(module, name, [], ""))
        found[name] = Definition(module, name, [*earlier.nodes, node], earlier.doc or doc)
    return found


def lookup(module: str, name: str) -> Definition | None:
    body = source(module).body
    for node in body:
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("controller"):
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    return lookup(node.module, alias.name)
    return definitions(module, body).get(name)


def exported(module: str) -> list[str]:
    return ast.literal_eval(lookup(module, "__all__").nodes[0].value)


def private(module: str, name: str) -> Definition | None:
    return None if any(name in exported(each) for each in MODULES) else lookup(module, name)


def decorators(node: ast.stmt) -> list[str]:
    return [ast.unparse(each).partition("(")[0] for each in getattr(node, "decorator_list", ())]


def code(module: str, node: ast.expr) -> str:
    """An expression, with the meaning of each name that a reader could not look up."""

    def value(match: re.Match[str]) -> str:
        name, argument = match.groups()
        found = None if f"`{name}`" in INTRODUCTION else private(module, name)
        if found and isinstance(found.nodes[0], ast.Assign | ast.AnnAssign):
            meaning = code(found.module, found.nodes[0].value)
            if not meaning.startswith("TypeVar("):
                # The argument of a generic alias takes the place of its type variable.
                return re.sub(r"\bT\b", code_of(argument), meaning) if argument else meaning
        return f"{name}[{code_of(argument)}]" if argument else name

    def code_of(text: str) -> str:
        return re.sub(r"(?<![.'\w])(_?[A-Z]\w*)(?:\[(\w+)\])?", value, text)

    text = ast.unparse(node).replace("lambda :", "lambda:").replace("builtins.", "")
    text = re.sub(r"^SkipJsonSchema\[(.*)\]$", r"\1", text)
    return code_of(text).replace("'", '"')


def hint(module: str, node: ast.expr) -> str:
    """An annotation, which may be in quotes."""
    quoted = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return code(module, ast.parse(node.value, mode="eval").body if quoted else node)


def parameters(module: str, args: ast.arguments) -> list[str]:
    def one(arg: ast.arg, default: ast.expr | None = None) -> str:
        text = f"{arg.arg}: {hint(module, arg.annotation)}" if arg.annotation else arg.arg
        return f"{text} = {code(module, default)}" if default else text

    positional = [*args.posonlyargs, *args.args]
    defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults
    parts = list(map(one, positional, defaults))
    if args.posonlyargs:
        parts.insert(len(args.posonlyargs), "/")
    if args.vararg or args.kwonlyargs:
        parts.append("*" + (one(args.vararg) if args.vararg else ""))
    parts += map(one, args.kwonlyargs, args.kw_defaults)
    parts += ["**" + one(args.kwarg)] if args.kwarg else []
    return [part for part in parts if part not in ("self", "cls")]


def signatures(function: Definition, name: str) -> str:
    *overloads, implementation = function.nodes
    defaults = dict(
        zip(
            (arg.arg for arg in implementation.args.kwonlyargs),
            implementation.args.kw_defaults,
            strict=True,
        )
    )
    lines = []
    for node in overloads or [implementation]:
        node.args.kw_defaults = [defaults[arg.arg] for arg in node.args.kwonlyargs]  # not `...`
        head, tail = name, ""
        if not function.name.startswith("__"):
            shown = {"classmethod", "contextmanager", "asynccontextmanager", "pytest.fixture"}
            lines += [f"@{each}" for each in decorators(node) if each in shown]
            head = f"{'async ' * isinstance(node, ast.AsyncFunctionDef)}def {name}"
            tail = f" -> {hint(function.module, node.returns)}"
        parts = parameters(function.module, node.args)
        line = f"{head}({', '.join(parts)}){tail}"
        if len(line) > WIDTH:
            line = "\n".join([f"{head}(", *(f"    {part}," for part in parts), f"){tail}"])
        lines.append(line)
    return fenced("\n".join(lines))


def fenced(text: str) -> str:
    """Not marked as Python, which a signature alone is not."""
    return f"```\n{text}\n```"


def prose(doc: str) -> str:
    """Markdown, from either way of listing parameters."""
    doc = re.sub(r"(?m)^(?::param |    )([\w.]+):", r"- `\1`:", doc)
    return re.sub(r"(?m)^(Args|Raises):$", r"\1:\n", doc)


def members(owner: Definition) -> dict[str, Definition]:
    """Its own, and those of the bases that have no entry."""
    node, found = owner.nodes[0], {}
    for base in map(ast.unparse, node.bases):
        if inherited := private(owner.module, base):
            found |= members(inherited)
    found |= definitions(owner.module, node.body)
    if "__init__" in found:
        body = found["__init__"].nodes[-1].body
        for name, each in definitions(owner.module, body).items():
            if re.match(r"self\.", ast.unparse(each.nodes[0])):
                found.setdefault(name, each)
    return found


def attribute(member: Definition) -> str:
    node, text = member.nodes[0], member.name
    if annotation := getattr(node, "annotation", None) or getattr(node, "returns", None):
        text += f": {hint(member.module, annotation)}"
    if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name) and node.value:
        text += f" = {code(member.module, node.value)}"
    return f"- `{text}`" + (f": {' '.join(member.doc.split())}" if member.doc else "")


def class_entry(owner: Definition) -> Iterator[str]:
    node, found = owner.nodes[0], members(owner)
    bases = [base for base in map(ast.unparse, node.bases) if not private(owner.module, base)]
    head = f"class {owner.name}" + (f"({', '.join(bases)})" if bases else "")
    yield fenced("@dataclass\n" * ("dataclass" in decorators(node)) + head)
    yield prose(owner.doc)
    for special, name in (("__init__", owner.name), ("__init_subclass__", "__init_subclass__")):
        if special in found and owner.name not in MADE_BY_US:
            yield signatures(found[special], name)
            yield prose(found[special].doc)
    public = [each for name, each in found.items() if not name.startswith("_")]
    methods = [
        each
        for each in public
        if isinstance(each.nodes[0], Function)
        and not {"property", "cached_property"} & set(decorators(each.nodes[0]))
    ]
    yield "\n".join(
        attribute(each) for each in public if each not in methods and each.name != "model_config"
    )
    for method in methods:
        if f"{owner.name}.{method.name}" not in INTERNAL:
            yield f"#### `{owner.name}.{method.name}`"
            yield signatures(method, method.name)
            yield prose(method.doc)


def entry(definition: Definition) -> Iterator[str]:
    yield f"### `{definition.name}`"
    node = definition.nodes[0]
    if isinstance(node, ast.ClassDef):
        yield from class_entry(definition)
        return
    if isinstance(node, Function):
        yield signatures(definition, definition.name)
    else:
        yield fenced(f"{definition.name} = {code(definition.module, node.value)}")
    yield prose(definition.doc)


def kinds() -> Iterator[str]:
    yield "| Module | Kinds |\n|---|---|"
    for path in sorted((ROOT / "controller/k8s").glob("*/v*.py")):
        names = sorted(
            node.name
            for file in (path, *path.parent.glob("_*.py"))
            for node in source(module_at(file)).body
            if isinstance(node, ast.ClassDef) and ast.unparse(node.bases[0]) == "BuiltinResource"
        )
        if names:
            yield f"| `{module_at(path)}` | {', '.join(f'`{name}`' for name in names)} |"


def module_at(path: Path) -> str:
    return ".".join(path.relative_to(ROOT).with_suffix("").parts)


def type_of(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return " or ".join(f"`{value}`" for value in schema["enum"])
    if "items" in schema:
        return f"list of {type_of(schema['items'])}"
    if "additionalProperties" in schema:
        return f"map of {type_of(schema['additionalProperties'])}"
    if schema.get("x-kubernetes-int-or-string"):
        return "quantity"
    return "time" if schema.get("format") == "date-time" else str(schema["type"])


def field_rows(schema: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        if prefix + name in ("apiVersion", "kind", "metadata"):
            continue
        inner = field.get("items", field)
        meaning = " ".join((field.get("description") or inner.get("description", "")).split())
        default = f"`{str(field['default']).lower()}`" if "default" in field else ""
        default = "required" if name in schema.get("required", ()) else default
        yield f"| `{prefix}{name}` | {type_of(field)} | {default} | {meaning} |"
        if name != "conditions":  # these have the usual fields
            yield from field_rows(inner, f"{prefix}{name}{'[]' * ('items' in field)}.")


def resource(kind: str) -> Iterator[str]:
    spec = yaml.safe_load((ROOT / "config/crd/bases" / CRDS[kind]).read_bytes())["spec"]
    [version] = spec["versions"]
    schema = version["schema"]["openAPIV3Schema"]
    scope = "namespaced" if spec["scope"] == "Namespaced" else "cluster-scoped"
    yield f"## {kind}"
    yield f"`{spec['group']}/{version['name']}`, {scope}. {schema['description']}"
    header = "| Field | Type | Default | Meaning |", "|---|---|---|---|"
    yield "\n".join([*header, *field_rows(schema)])


def blocks() -> Iterator[str]:
    yield INTRODUCTION
    links = [*map(link, (*MODULES, "controller.k8s")), *(f"[{k}](#{k.lower()})" for k in CRDS)]
    yield "\n".join(f"- {each}" for each in links)
    for module in MODULES:
        yield f"## Module `{module}`"
        yield prose(ast.get_docstring(source(module)) or "")
        for name in exported(module):
            definition = lookup(module, name)
            if definition.module == module or definition.module not in MODULES:
                yield from entry(definition)
            else:
                yield f"### `{name}`\n\nThe same as in {link(definition.module)}."
    yield "## Module `controller.k8s`"
    yield prose(ast.get_docstring(source("controller.k8s")) or "")
    yield "\n".join(kinds())
    for kind in CRDS:
        yield from resource(kind)


def link(module: str) -> str:
    return f"[`{module}`](#module-{module.replace('.', '')})"


def render() -> str:
    return "\n\n".join(filter(None, blocks())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
