"""Reads YAML and JSON that a person wrote: kubeconfigs, settings, jobs and their inputs.

`yaml.load` would not do. It forgets lines, lets a repeated key win, expands aliases without limit,
and follows YAML 1.1, by which `1:30` is 90.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Any, TypeAlias

import yaml

from controller.errors import ConfigError

LARGEST_FILE = 16 * 2**20  # This many bytes hold ten of the largest objects that etcd stores.
_MAX_VALUES = 1_000_000  # A few lines of aliases can expand to billions of values.
_MAX_DEPTH = 100  # A wrapped RayJob has about 20 levels, and the manager reads no more than 255.
_SPLIT = "counting those that an alias (*) repeats. Split it, or pass bulk data by its location"

_TAG = "tag:yaml.org,2002:"
_UNQUOTED = "?"  # YAML gives this tag to a scalar that has neither a tag nor quotes.
_TAGGED_TYPES = {"null": type(None), "bool": bool, "int": int, "float": float}
_NULLS = ("", "~", "null", "Null", "NULL")
_TRUE, _FALSE = ("true", "True", "TRUE"), ("false", "False", "FALSE")
_GO_TRUE = (*_TRUE, "y", "Y", "yes", "Yes", "YES", "on", "On", "ON")
_GO_FALSE = (*_FALSE, "n", "N", "no", "No", "NO", "off", "Off", "OFF")
_GO_INT = r"[-+]?(0[xX](_?[0-9a-fA-F])+|0[oO]?(_?[0-7])+|0[bB](_?[01])+|0|[1-9](_?[0-9]){0,17})"
_GO_FLOAT = r"[-+]?(\.[0-9]+|[0-9]{1,99}(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?"
_INT64 = 2**63

KeyPath: TypeAlias = tuple[str | int, ...]
Scalars: TypeAlias = Callable[[str], Any]
"""Says what a value without quotes means. Keys and quoted values are always text."""


class NotYaml(ConfigError):
    """The text does not parse. Other refusals, such as of its size, are a plain `ConfigError`."""


@dataclass(frozen=True)
class Parsed:
    """One document."""

    value: Any
    origins: dict[KeyPath, str]
    """The `source:line` of each path. The empty path gives the line where the document begins."""


def as_json(text: str) -> Any:
    """Read a scalar as JSON would. Anything but null, a boolean or a number is text, even `off`."""
    if text in _NULLS:
        return None
    if text in _TRUE or text in _FALSE:
        return text in _TRUE
    if re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,99})", text):
        return int(text)
    return float(text) if re.fullmatch(r"[-+]?[0-9]+\.[0-9]+(e[-+][0-9]{1,2})?", text) else text


def as_kubectl(text: str) -> Any:
    """Go's YAML, where `no` is false and 0644 is octal, but `1:30` and a date are text."""
    if text in _NULLS:
        return None
    if text in _GO_TRUE or text in _GO_FALSE:
        return text in _GO_TRUE
    if re.fullmatch(_GO_INT, text):
        whole = int(text, 8 if re.fullmatch(r"[-+]?0[0-7_]+", text) else 0)
        if abs(whole) < _INT64:
            return whole
    if re.fullmatch(_GO_FLOAT, text):
        number = float(text)  # JSON has one kind of number, so the server receives 2.0 as 2.
        return int(number) if number.is_integer() and abs(number) < _INT64 else number
    return text


def load_all(
    source: str,
    data: bytes | str,
    scalars: Scalars,
    *,
    kubeconfig: bool = False,
    is_text: Callable[[KeyPath], bool] = lambda path: False,
    most_items: Mapping[KeyPath, int] | None = None,
) -> list[Parsed]:
    """The documents that are not empty. Raises `ConfigError`, which begins with `source`.

    In a `kubeconfig` the last of a repeated key wins, as for kubectl, and no message shows a value.
    Where `is_text` holds, a value keeps its spelling even without quotes. `most_items` limits the
    lists under those keys, and refuses a longer one before the rest of it is read.
    """
    roots = [root for root in _compose(source, data, most_items or {}) if not _is_null(root)]
    return [_ValueBuilder(source, scalars, kubeconfig, is_text).document(root) for root in roots]


def load(
    source: str,
    data: bytes | str,
    scalars: Scalars,
    *,
    kubeconfig: bool = False,
    most_items: Mapping[KeyPath, int] | None = None,
) -> Parsed:
    """The only document. Its value is None if there is none."""
    documents = load_all(source, data, scalars, kubeconfig=kubeconfig, most_items=most_items)
    first, *others = documents or [Parsed(None, {})]
    if others:
        where = others[0].origins[()]
        raise NotYaml(f"{where}: a second document begins here. Remove the --- before it")
    return first


def dotted(path: KeyPath) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")


class _Resolver:
    """Leaves the meaning of scalars to `_ValueBuilder`."""

    def resolve(self, kind: type[yaml.Node], value: str, implicit: Any) -> str:
        return _UNQUOTED if kind is yaml.ScalarNode and implicit[0] else _TAG + "str"


if yaml.__with_libyaml__:

    class _FastLoader(_Resolver, yaml.CBaseLoader):
        """It is many times faster, but refuses the surrogate pairs that escape an emoji in JSON."""


class _Loader(_Resolver, yaml.BaseLoader):
    """Reads what libyaml refuses, and its errors have the text that `_explain` needs."""

    def scan_to_next_token(self) -> None:
        """A tab may go wherever it is not YAML's indentation, as in Go, and so anywhere in JSON."""
        skip_spaces: Callable[[], None] = super().scan_to_next_token
        forward: Callable[[], None] = self.forward
        peek: Callable[[], str] = self.peek
        skip_spaces()
        while peek() == "\t" and (self.flow_level or not self.allow_simple_key):
            forward()
            skip_spaces()

    def check_printable(self, data: str) -> None:
        """Refuse control characters with a line number, which PyYAML's own error lacks."""
        if found := self.NON_PRINTABLE.search(data):
            raise _ControlCharacter(data.count("\n", 0, found.start()) + 1)


class _ControlCharacter(yaml.YAMLError):
    def __init__(self, line: int) -> None:
        self.line = line


def _compose(source: str, data: bytes | str, most_items: Mapping[KeyPath, int]) -> list[yaml.Node]:
    def nodes(loader: Any) -> list[yaml.Node]:
        # The limits are checked first, since a million nodes take minutes and a gigabyte.
        _check_size(source, _count_items(source, yaml.parse(data, loader), most_items))
        return list(yaml.compose_all(data, loader))

    if yaml.__with_libyaml__:
        with suppress(yaml.YAMLError, UnicodeError):
            return nodes(_FastLoader)
    try:
        return nodes(_Loader)
    except yaml.MarkedYAMLError as error:
        raise NotYaml(_explain(source, error)) from None
    except _ControlCharacter as error:
        fix = "Remove it, or save the file as UTF-8"
        raise NotYaml(f"{source}:{error.line}: there is a control character. {fix}") from None
    except yaml.reader.ReaderError as error:
        assert isinstance(data, bytes)
        line = data.count(b"\n", 0, error.position) + 1
        raise NotYaml(f"{source}:{line}: this is not UTF-8. Save the file as UTF-8") from None
    except (ValueError, OverflowError):
        raise NotYaml(
            f"{source}: the number after a \\U or a %YAML is out of range. Correct it, or write a "
            "backslash as \\\\"
        ) from None


def _explain(source: str, error: yaml.MarkedYAMLError) -> str:
    """Describe a syntax error. PyYAML's own text would quote the line, which may hold a token."""
    mark = error.problem_mark or error.context_mark
    if mark is None:
        return f"{source}: {error.problem}"
    text, where = mark.buffer or "", f"{source}:{mark.line + 1}"
    if text.startswith("\t", mark.pointer):
        return f"{where}: YAML does not allow a tab here. Use spaces"
    if text.startswith("```", mark.pointer):
        return f"{where}: this is a Markdown fence. Remove the lines of ```"
    # A key with a no-break space runs on into the next line, which is where the parser stops.
    if pasted := re.search(r"(?m)(^ *-?|:)\xa0", text[: mark.pointer + 1]):
        line = text.count("\n", 0, pasted.start()) + 1
        return f"{source}:{line}: there is a no-break space, as from a web page. Use a plain one"
    problem = f"{where}: this is not valid YAML ({error.problem})"
    if error.context_mark and error.context_mark.line != mark.line:
        problem += f", in what begins on line {error.context_mark.line + 1}"
    return f"{problem}. Check the indentation, colons, quotes and brackets"


@dataclass(slots=True)
class _ExpandedSize:
    """The size of a value, with each alias in it expanded."""

    values: int = 0
    characters: int = 0
    levels: int = 0


def _count_items(
    source: str, events: Iterable[yaml.Event], most_items: Mapping[KeyPath, int]
) -> Iterator[yaml.Event]:
    """Passes the events on, until a list has more items than its limit."""
    # Each open collection has its path, and how many more items it may have.
    paths: list[KeyPath] = []
    left: list[float] = []
    key = ""
    for event in events:
        if left and isinstance(event, yaml.NodeEvent):
            left[-1] -= 1
            if left[-1] < 0:
                name, most = dotted(paths[-1]) or "the list", most_items[paths[-1]]
                raise ConfigError(f"{source}: {name} has over {most:,} items, the limit. Split it")
        if isinstance(event, yaml.CollectionStartEvent):
            paths.append((*paths[-1], key) if paths else ())
            is_list = isinstance(event, yaml.SequenceStartEvent)
            left.append(most_items.get(paths[-1], inf) if is_list else inf)
        elif isinstance(event, yaml.CollectionEndEvent):
            del paths[-1], left[-1]
        key = event.value if isinstance(event, yaml.ScalarEvent) else ""
        yield event


def _check_size(source: str, events: Iterable[yaml.Event]) -> None:
    values = characters = 0
    # An anchor's size is None until its value has ended.
    anchored: dict[str | None, _ExpandedSize | None] = {}
    # Each open collection has its anchor, the totals before it, and its depth so far.
    begun: list[tuple[str | None, _ExpandedSize]] = []
    for event in events:
        levels = 0
        if isinstance(event, yaml.ScalarEvent):
            values, characters = values + 1, characters + len(event.value)
            if event.anchor:
                anchored[event.anchor] = _ExpandedSize(1, len(event.value))
        elif isinstance(event, yaml.CollectionStartEvent):
            begun.append((event.anchor, _ExpandedSize(values, characters)))
            values, anchored[event.anchor] = values + 1, None
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = begun.pop()
            levels = start.levels + 1
            anchored[anchor] = _ExpandedSize(
                values - start.values, characters - start.characters, levels
            )
        elif isinstance(event, yaml.AliasEvent):
            if (size := anchored.get(event.anchor, _ExpandedSize())) is None:
                raise ConfigError(f"{source}: a value contains itself. Remove the alias (*)")
            values, characters = values + size.values, characters + size.characters
            levels = size.levels
        if levels and begun:
            begun[-1][1].levels = max(begun[-1][1].levels, levels)
        if len(begun) + levels > _MAX_DEPTH:
            where = f"{source}:{event.start_mark.line + 1}" if event.start_mark else source
            raise ConfigError(f"{where}: this is nested over {_MAX_DEPTH} levels deep. Flatten it")
        if values > _MAX_VALUES:
            raise ConfigError(f"{source}: it has over {_MAX_VALUES} values, {_SPLIT}")
        if characters > LARGEST_FILE:
            raise ConfigError(f"{source}: it has over {LARGEST_FILE} characters, {_SPLIT}")


def _is_null(node: yaml.Node) -> bool:
    return node.tag == _UNQUOTED and node.value in _NULLS


class _ValueBuilder:
    """Makes values from nodes. It never changes a node, which an alias may lead to again."""

    def __init__(
        self, source: str, scalars: Scalars, kubeconfig: bool, is_text: Callable[[KeyPath], bool]
    ) -> None:
        self._source = source
        self._scalars, self._is_text = scalars, is_text
        self._is_kubeconfig = kubeconfig
        self._origins: dict[KeyPath, str] = {}

    def document(self, root: yaml.Node) -> Parsed:
        return Parsed(self._value(root, (), root), self._origins)

    def _where(self, node: yaml.Node) -> str:
        return f"{self._source}:{node.start_mark.line + 1}"

    def _value(self, node: yaml.Node, path: KeyPath, origin: yaml.Node) -> Any:
        self._origins[path] = self._where(origin)
        if isinstance(node, yaml.MappingNode):
            return {
                name: self._value(value, (*path, name), key)
                for name, (key, value) in self._entries(node, path).items()
            }
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*path, i), item) for i, item in enumerate(node.value)]
        if node.tag == _UNQUOTED:
            return node.value if self._is_text(path) else self._scalars(node.value)
        return self._text(node) if node.tag == _TAG + "str" else self._tagged(node)

    def _entries(self, node: yaml.Node, path: KeyPath) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's own keys win over those that `<<` merges in."""
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                fix = "Put a value with {{ in quotes, or fill in the template first"
                raise NotYaml(f"{self._where(key)}: a key must be a word. {fix}")
            if (key.tag, key.value) == (_UNQUOTED, "<<") or key.tag == _TAG + "merge":
                # In a list of merged mappings, the first takes precedence.
                for each in reversed(self._merged(key, value)):
                    merged |= self._entries(each, path)
                continue
            if (name := self._text(key)) in own and not self._is_kubeconfig:
                raise ConfigError(
                    f"{self._where(key)}: {dotted((*path, name))} is already set on "
                    f"line {own[name][0].start_mark.line + 1}. Keep one of the two"
                )
            own[name] = key, value
        return merged | own

    def _merged(self, key: yaml.Node, value: yaml.Node) -> list[yaml.Node]:
        mappings: list[yaml.Node] = value.value if isinstance(value, yaml.SequenceNode) else [value]
        if not all(isinstance(each, yaml.MappingNode) for each in mappings):
            fix = "Give it an alias (*) of lines of `key: value`, or a list of such aliases"
            raise NotYaml(f"{self._where(key)}: << can merge only mappings. {fix}")
        return mappings

    def _text(self, node: yaml.Node) -> str:
        try:  # This joins the surrogate pairs in which JSON escapes an emoji.
            return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            problem = "a \\u escape is half of a character. Add its other half, or remove it"
            raise NotYaml(f"{self._where(node)}: {problem}") from None

    def _tagged(self, node: yaml.Node) -> Any:
        where, wanted = self._where(node), _TAGGED_TYPES.get(node.tag.removeprefix(_TAG))
        if wanted is None:
            raise NotYaml(f"{where}: this is not valid YAML (an unknown !tag). Put it in quotes")
        value = self._scalars(node.value)
        if type(value) is wanted or (wanted, type(value)) == (float, int):
            return value
        if wanted is float:
            with suppress(ValueError):
                return float(node.value)
        shown = "a value" if self._is_kubeconfig else f"{node.value!r:.60}"
        raise NotYaml(f"{where}: {shown} does not fit its !!tag")
