"""Write docs/reference.md from the docstrings of the public names: python -m scripts.reference

The source is read and never imported, so no extra needs to be installed.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import griffe

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "reference.md"
INTRODUCTION = """\
# Reference

This page lists the names that a program imports from vla-guard. Each entry is the start of a docstring,
and `help()` prints the rest:

```python
import vla_guard

help(vla_guard.Guard.update)
```

`python -m scripts.reference` writes this page, so edit the docstrings instead of the page."""

# Members that only other parts of vla-guard call. Any other member with a docstring is listed.
INTERNAL = {
    "ActionSpace": "as_dict closed convert hold means_the_same moves_like standard_grip standardise steer",
    "BrowserOperator": "ask",
    "Guard": "check_model declare_space for_faults from_rules judge key_for "
    "knows rule_for scored_space skip_to",
    "Handoff": "begin_record consult decide doubt_arm hear_signals hear_verdicts",
    "Recorder": "add_chunk check_started follow record_for scored_space set_model share_declarations",
    "Retry": "ends_pause poll show",
    "Scorer": "score select",
    "WindowScorer": "weights",
}


class Entry(NamedTuple):
    """One listed class, function, method, property or constant.

    Attributes:
        name: What a program calls it, such as "vla_guard.Guard" or "Guard.update".
        definition: griffe's description of it.
        is_member: Whether it belongs to the class listed before it.
    """

    name: str
    definition: Any
    is_member: bool = False

    @property
    def parameters(self) -> list[griffe.Parameter]:
        """Those that a caller passes. For a class, they are its constructor's."""
        if self.definition.is_attribute:
            return []
        return [each for each in self.definition.parameters if each.name not in ("self", "cls")]

    def section(self, kind: str) -> list[Any]:
        """The items under "parameters" or "attributes". A constructor's docstring counts as its class's."""
        constructor = self.definition.members.get("__init__")
        docstrings = [owner.docstring for owner in (self.definition, constructor) if owner]
        sections = [section for docstring in docstrings if docstring for section in docstring.parsed]
        return [item for section in sections if section.kind.value == kind for item in section.value]

    def undocumented_parameters(self) -> list[str]:
        """A class's parameter may be documented as the attribute of the same name."""
        documented = {
            item.name.lstrip("*") for item in self.section("parameters") + self.section("attributes")
        }
        return [parameter.name for parameter in self.parameters if parameter.name not in documented]


def public_entries() -> list[Entry]:
    """The names that vla_guard and its parts for users export, each class followed by its members."""
    package = griffe.load(
        "vla_guard",
        search_paths=[ROOT],
        allow_inspection=False,
        docstring_parser="google",
        docstring_options={"warnings": False, "returns_named_value": False, "returns_multiple_items": False},
    )
    exported = re.findall(r" as (\w+)$", (ROOT / "vla_guard" / "__init__.pyi").read_text(), re.MULTILINE)
    paths = sorted(name for name in exported if not package[name].is_module)
    for module in ("openvla", "handoff"):
        paths += [f"{module}.{name}" for name in package[module].exports]
    paths += [f"gym.{name}" for name, member in package["gym"].members.items() if _is_own_class(member)]
    paths.append("scoring.Scorer")
    found = {path: package[path] for path in paths}
    definitions = {path: each.final_target if each.is_alias else each for path, each in found.items()}
    listed = {definition.path for definition in definitions.values()}
    entries = []
    for path, definition in definitions.items():
        entries.append(Entry(f"vla_guard.{path}", definition))
        if definition.is_class:
            entries.extend(_members(definition, listed))
    return entries


def _is_own_class(member: Any) -> bool:
    return not member.is_alias and member.is_class and not member.is_private


def _members(cls: Any, listed: set[str]) -> Iterator[Entry]:
    """The class's documented members, and those that it inherits from a class that is not `listed`."""
    internal = INTERNAL.get(cls.name, "").split()
    unlisted_bases = [base for base in cls.mro() if base.path not in listed]
    documented: dict[str, Any] = {}
    for owner in reversed([cls, *unlisted_bases]):
        # An override with no docstring leaves its base's in place.
        documented |= {name: member for name, member in owner.members.items() if member.docstring}
    for name, member in documented.items():
        if not name.startswith("_") and name not in internal:
            yield Entry(f"{cls.name}.{name}", member, is_member=True)


def render(entries: list[Entry]) -> str:
    """The whole page, in Markdown."""
    return (
        "\n\n".join([INTRODUCTION, *(block for entry in entries for block in _blocks(entry) if block)]) + "\n"
    )


def _blocks(entry: Entry) -> list[str]:
    docstring = entry.definition.docstring
    summary = _one_line(docstring.value.partition("\n\n")[0]) if docstring else ""
    arguments = entry.section("parameters")
    attributes = [
        item for item in entry.section("attributes") if item.name not in {a.name for a in arguments}
    ]
    items = [f"- `{item.name}`: {_one_line(item.description)}" for item in arguments]
    items += [f"- `.{item.name}`: {_one_line(item.description)}" for item in attributes]
    items += [f"- Returns: {_one_line(item.description)}" for item in entry.section("returns")]
    if entry.is_member:
        return [f"**`{_signature(entry, entry.name)}`** {summary}", "\n".join(items)]
    signature = f"`{_signature(entry, entry.definition.name)}`" if entry.parameters else ""
    return [f"## {entry.name}", signature, summary, _facts_from_source(entry.definition), "\n".join(items)]


def _facts_from_source(definition: Any) -> str:
    """What the source says and a docstring need not: a constant's value, an enum's members, a base class."""
    if definition.is_attribute:
        return f"`{definition.value}`"
    bases = [str(base) for base in getattr(definition, "bases", ())]
    if any(base.endswith("Enum") for base in bases):
        return "Members: " + ", ".join(f"`{name}`" for name in definition.members if name.isupper()) + "."
    own_bases = [base.name for base in getattr(definition, "resolved_bases", ())]
    return " ".join(f"It is a subclass of `{name}`." for name in own_bases)


def _signature(entry: Entry, name: str) -> str:
    """With the defaults and the result's type. The arguments' types would make it too long to read."""
    if entry.definition.is_attribute:
        return name
    words: list[str] = []
    for parameter in entry.parameters:
        if parameter.kind is griffe.ParameterKind.var_positional:
            words.append(f"*{parameter.name}")
        elif parameter.kind is griffe.ParameterKind.var_keyword:
            words.append(f"**{parameter.name}")
        else:
            starts_keywords = not any(word.startswith("*") for word in words)
            if parameter.kind is griffe.ParameterKind.keyword_only and starts_keywords:
                words.append("*")
            words.append(parameter.name if parameter.required else f"{parameter.name}={parameter.default}")
    result = str(getattr(entry.definition, "returns", None)).strip("'")
    return f"{name}({', '.join(words)})" + ("" if result == "None" else f" -> {result}")


def _one_line(text: str) -> str:
    return " ".join(text.split())


if __name__ == "__main__":
    PAGE.write_text(render(public_entries()), encoding="utf-8")
