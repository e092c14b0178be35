"""CustomResourceDefinitions from models, so that the server and the code agree on one schema.

pydantic writes JSON Schema 2020-12. Kubernetes wants a *structural* OpenAPI 3.0 schema: no
references, one type for each node, and only the keywords that it knows.
"""

from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any

from pydantic import GetJsonSchemaHandler
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import CoreSchema, core_schema

from controller._objects import durations as _durations
from controller._objects.durations import ISO_8601_PATTERN
from controller._objects.kinds import Json
from controller._objects.models import (
    Column,
    Condition,
    Model,
    ObjectMeta,
    OwnerReference,
    Resource,
    kind_of,
)

_PRESERVE = "x-kubernetes-preserve-unknown-fields"
_INT_OR_STRING = "x-kubernetes-int-or-string"
_LIST_TYPE = "x-kubernetes-list-type"
_VALIDATIONS = "x-kubernetes-validations"
# Rules are kept under a separate key, because `json_schema_extra` overwrites the keys it sets.
_RULES = "x-rules"
_IS_CONDITION = "x-condition"

_SHARED_KEYWORDS = frozenset(
    {"type", "format", "description", "default", "enum", "nullable", "example", "externalDocs"}
    | {"minimum", "maximum", "multipleOf", "minLength", "maxLength", "pattern"}
    | {"minItems", "maxItems", "minProperties", "maxProperties", "required"}
    | {"allOf", "anyOf", "oneOf", "not"}
)
_SCALAR_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


@dataclass(frozen=True)
class Rule:
    """A CEL rule that the server enforces: `Annotated[str, Rule("self == oldSelf", "is fixed")]`.

    With `optional_old_self`, a rule that mentions `oldSelf` also runs when there is no old value.
    `field_path`, such as `.replicas`, is the field that a failure is reported at.
    """

    expression: str
    message: str
    _: KW_ONLY
    optional_old_self: bool = False
    field_path: str | None = None

    def __get_pydantic_json_schema__(self, core: CoreSchema, handler: GetJsonSchemaHandler) -> Json:
        rule: Json = {"rule": self.expression, "message": self.message}
        if self.optional_old_self:
            rule["optionalOldSelf"] = True
        if self.field_path is not None:
            rule["fieldPath"] = self.field_path
        return _overlay(handler(core), {_RULES: [rule]})


def crd(resource: type[Resource]) -> Json:
    """The CustomResourceDefinition of a resource. Raises TypeError if it cannot have one.

    Objects are closed, so that `kubectl` catches a misspelt field. To open one, give its model or
    field `json_schema_extra={"x-kubernetes-preserve-unknown-fields": True}`.
    """
    kind, definition = kind_of(resource), resource.__definition__
    if "." not in kind.group:
        raise TypeError(
            f"{kind} cannot have a CRD: its group must be a domain name, "
            'as in api_version="example.com/v1"'
        )
    source = resource.model_json_schema(schema_generator=_SchemaGenerator)
    schema = _SchemaConverter(source.pop("$defs", {})).convert(source, kind.name, ())
    # The server owns these three, and refuses a schema that says much more about them.
    schema["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }

    version: Json = {"name": kind.version, "served": True, "storage": True}
    if definition.columns:
        version["additionalPrinterColumns"] = [_column(column) for column in definition.columns]
    if "status" in schema["properties"]:
        version["subresources"] = {"status": {}}
    version["schema"] = {"openAPIV3Schema": schema}

    names: Json = {
        "kind": kind.name,
        "listKind": f"{kind.name}List",
        "plural": kind.plural,
        "singular": kind.name.lower(),
    }
    if definition.short_names:
        names["shortNames"] = list(definition.short_names)
    if definition.categories:
        names["categories"] = list(definition.categories)
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{kind.group}"},
        "spec": {
            "group": kind.group,
            "names": names,
            "scope": "Namespaced" if definition.namespaced else "Cluster",
            "versions": [version],
        },
    }


def _column(column: Column) -> Json:
    priority = {"priority": column.priority} if column.priority else {}
    return {"name": column.name, "type": column.type, "jsonPath": column.json_path, **priority}


class _SchemaGenerator(GenerateJsonSchema):
    """Keeps out the defaults that exist only in Python, which the server would store."""

    def model_schema(self, schema: core_schema.ModelSchema) -> Json:
        result = super().model_schema(schema)
        model = schema["cls"]
        for name, field in result.get("properties", {}).items():
            if issubclass(model, ObjectMeta | OwnerReference) or (
                issubclass(model, Resource) and name in ("apiVersion", "kind")
            ):
                field.pop("default", None)
        return result | {_IS_CONDITION: True} if issubclass(model, Condition) else result

    def encode_default(self, dft: Any) -> Any:
        if isinstance(dft, Model):
            return dft.to_json(nulls=False)
        if isinstance(dft, timedelta):
            return _durations.to_text(dft)
        if isinstance(dft, list | tuple):
            return [self.encode_default(item) for item in dft]
        if isinstance(dft, dict) and all(type(key) is str for key in dft):
            return {key: self.encode_default(value) for key, value in dft.items()}
        return super().encode_default(dft)


def _overlay(inner: Json, outer: Json) -> Json:
    """Merge a field's schema over its type's. The field's keys win, and the rules of both apply."""
    merged = inner | outer
    for key in (_VALIDATIONS, _RULES):
        if key in inner and key in outer:
            merged[key] = inner[key] + outer[key]
    return merged


def _unsupported(path: str, cause: str, fix: str) -> TypeError:
    return TypeError(f"{path} cannot be part of a CRD: {cause}. {fix}")


class _SchemaConverter:
    """Converts a schema. It tracks which dicts are schemas, because a property may be named
    `title`.
    """

    def __init__(self, definitions: dict[str, Json]) -> None:
        self._definitions = definitions

    def convert(
        self, node: Json, path: str, within: tuple[str, ...], *, omissible: bool = False
    ) -> Json:
        """`within` names the models that enclose this node."""
        node, within = self._flatten(node, path, within)
        schema = {
            key: deepcopy(value)
            for key, value in node.items()
            if (key in _SHARED_KEYWORDS or key.startswith("x-kubernetes-")) and value is not None
        }
        if _RULES in node:
            schema[_VALIDATIONS] = schema.get(_VALIDATIONS, []) + deepcopy(node[_RULES])
        # Where absent means None, the server may drop a null. Elsewhere it must keep it.
        if node.get("acceptsNone") and not (omissible and "default" not in schema):
            schema["nullable"] = True
            # The server checks a null against `enum`, but not against `allOf`.
            if "enum" in schema:
                schema["allOf"] = [*schema.get("allOf", ()), {"enum": schema.pop("enum")}]
        if schema.get("format") == "duration":
            schema.setdefault("pattern", ISO_8601_PATTERN)
        _convert_bounds(node, schema)

        if schema.get("type") == "object":
            schema |= self._members(node, path, within)
        elif schema.get("type") == "array":
            if "prefixItems" in node:
                raise _unsupported(path, "it is a tuple of fixed length", "Use a list or a model")
            schema["items"] = self.convert(node.get("items", {}), f"{path}[]", within)
            # Conditions are keyed by type, so that each writer of a status can manage its own.
            if _LIST_TYPE not in schema and self._is_condition(node.get("items", {})):
                schema |= {_LIST_TYPE: "map", "x-kubernetes-list-map-keys": ["type"]}
            # The server refuses `uniqueItems`, which would take it quadratic time.
            if node.get("uniqueItems") and schema["items"].get("type") in _SCALAR_TYPES.values():
                schema.setdefault(_LIST_TYPE, "set")
        elif "type" not in schema and not schema.get(_INT_OR_STRING):
            schema[_PRESERVE] = True
        if schema.get(_PRESERVE) is False:  # The server accepts this key only if it is true.
            del schema[_PRESERVE]
        return dict(sorted(schema.items()))

    def _is_condition(self, node: Json) -> bool:
        model = self._definitions.get(node.get("$ref", "").rpartition("/")[2], node)
        return _IS_CONDITION in model

    def _members(self, node: Json, path: str, within: tuple[str, ...]) -> Json:
        if "properties" in node:
            required = node.get("required", ())
            properties = {
                name: self.convert(field, f"{path}.{name}", within, omissible=name not in required)
                for name, field in node["properties"].items()
            }
            # The server drops an empty `properties`, so a repeated apply would conflict with the
            # first.
            return {"properties": properties} if properties else {}
        # A dict whose keys have a pattern keeps the schema of its values under that pattern.
        patterns = node.get("patternProperties", {})
        values = next(iter(patterns.values()), node.get("additionalProperties"))
        if isinstance(values, dict) and values:
            return {"additionalProperties": self.convert(values, f"{path}[]", within)}
        return {_PRESERVE: node.get(_PRESERVE, True)}

    def _flatten(
        self, node: Json, path: str, within: tuple[str, ...]
    ) -> tuple[Json, tuple[str, ...]]:
        """Resolve references, unions and literals, until the node has at most one type."""
        node = dict(node)
        if reference := node.pop("$ref", None):
            name = reference.rpartition("/")[2]
            if name in within:
                raise _unsupported(
                    path, f"{name} contains itself", "Declare the field as dict[str, Any]"
                )
            return self._flatten(_overlay(self._definitions[name], node), path, (*within, name))
        if "const" in node:
            node["enum"] = [node.pop("const")]
        if "type" in node or node.get(_INT_OR_STRING):
            return node, within

        if "enum" in node:
            choices = [_literal(value) for value in node.pop("enum")]
        else:
            choices = node.pop("anyOf", None) or node.pop("oneOf", [])
        if any(choice.get("type") == "null" for choice in choices):
            choices = [choice for choice in choices if choice.get("type") != "null"]
            node["acceptsNone"] = True
        if len(choices) == 1:
            return self._flatten(_overlay(choices[0], node), path, within)
        if choices and not node.get(_PRESERVE):
            members = [self._flatten(choice, path, within)[0] for choice in choices]
            node = _overlay(_union(members, path), node)
        return node, within


def _literal(value: object) -> Json:
    if value is None:
        return {"type": "null"}
    return {"type": _SCALAR_TYPES.get(type(value), "object"), "enum": [value]}


def _union(members: list[Json], path: str) -> Json:
    """Convert one of the few unions that Kubernetes can express as one type."""
    types = sorted(member.get("type", "any") for member in members)
    enumerated = ["enum" in member for member in members]
    if all(enumerated) and len(set(types)) == 1:
        return {"type": types[0], "enum": [v for member in members for v in member["enum"]]}
    if types == ["integer", "string"] and not any(enumerated):
        # Bounds apply only to numbers and patterns only to strings, so they can share a node.
        shared = _overlay(*members)
        del shared["type"]
        return shared | {"anyOf": [{"type": "integer"}, {"type": "string"}], _INT_OR_STRING: True}
    if types == ["integer", "number"] and all(len(member) == 1 for member in members):
        return {"type": "number"}
    raise _unsupported(
        path,
        f"Kubernetes has no union of {' and '.join(types)}",
        "Use `int | str`, or a model with an optional field for each choice, "
        f"or leave it unchecked with json_schema_extra={{{_PRESERVE!r}: True}}",
    )


def _convert_bounds(node: Json, schema: Json) -> None:
    """In OpenAPI 3.0, `exclusiveMinimum` is a flag on `minimum` rather than a number."""
    for bound, exclusive, tighter in (
        ("minimum", "exclusiveMinimum", max),
        ("maximum", "exclusiveMaximum", min),
    ):
        limit: Any = node.get(exclusive)
        if isinstance(limit, bool):
            schema[exclusive] = limit
        elif limit is not None and tighter(limit, node.get(bound, limit)) == limit:
            schema[bound], schema[exclusive] = limit, True
