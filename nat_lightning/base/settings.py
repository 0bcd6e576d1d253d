"""Typed settings. Each one's type, range, default and line of help is written once, as a field."""

import difflib
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import cache, cached_property
from types import NoneType, UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    TypeVar,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
)

from nat_lightning.base.errors import UserError

if TYPE_CHECKING:
    from pydantic import ConfigDict, TypeAdapter, ValidationError

Section = TypeVar("Section")

_RULES: "ConfigDict" = {
    "extra": "forbid",
    "arbitrary_types_allowed": True,
    "coerce_numbers_to_str": True,
    "allow_inf_nan": False,
}
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_BOUNDS = {"ge": "of at least", "gt": "above", "le": "of at most", "lt": "below"}


def setting(default: Any, help: str, **limits: Any) -> Any:
    """Declare a field of a `settings` class. A default of `...` makes it required.

    `limits` are pydantic's, such as `ge` and `le`. A list also takes one value alone.
    """
    metadata = {"help": help, "limits": limits}
    if isinstance(default, list | dict):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=MISSING if default is ... else default, metadata=metadata)


@dataclass_transform(frozen_default=True)
def settings(section: str = "") -> Callable[[type[Section]], type[Section]]:
    """Make a frozen dataclass that checks each `setting`, and raises `UserError` for a wrong one.

    `section` is where users write its keys, such as "optim". A `__post_init__` runs afterwards.
    """

    def decorate(kind: Any) -> Any:
        check_together = getattr(kind, "__post_init__", None)

        def check(self: Any) -> None:
            for name, declared in settings_of(kind).items():
                object.__setattr__(self, name, declared.checked(getattr(self, name)))
            if check_together is not None:
                check_together(self)

        kind.__post_init__, kind.__pydantic_config__, kind._section = check, _RULES, section
        return dataclass(frozen=True)(kind)

    return decorate


@dataclass(frozen=True)
class Setting:
    """One declared setting."""

    key: str  # as users write it, with its section
    type: Any
    default: Any  # ... if it is required
    help: str
    limits: Mapping[str, Any]

    @cached_property
    def kinds(self) -> set[Any]:
        """The types that it accepts: the members of a union, or else the one type."""
        return {*get_args(self.type)} if _is_union(self.type) else {self.type}

    @property
    def allowed(self) -> str:
        """What it accepts, in words: "a whole number from 1 to 256"."""
        return _in_words(self.type, self.limits)

    def checked(self, value: Any) -> Any:
        """Return `value` as the declared type. Raises `UserError` if it is not allowed."""
        if self._is_plainly_allowed(value):
            return value
        from pydantic import ValidationError

        kinds = self.kinds
        if isinstance(value, bool) and str in kinds and bool not in kinds:
            raise UserError(
                f"{self.key} must be {self.allowed}, not {value}. YAML reads no, yes, off and on "
                "as false and true, so write such a value in quotes: 'no'."
            )
        if {get_origin(each) for each in kinds - {NoneType}} == {list}:
            if isinstance(value, str | int | float):
                value = [value]
            if value == [] and self.limits.get("min_length"):
                raise UserError(f"{self.key} is an empty list.")
        # Pydantic would take true for 1.
        if not (isinstance(value, bool) and bool not in kinds and kinds & {int, float}):
            try:
                return self._adapter.validate_python((value,))[0]
            except ValidationError as fault:
                self._raise_nested(fault)
        raise UserError(f"{self.key} must be {self.allowed}, not {value!r}.")

    def _is_plainly_allowed(self, value: Any) -> bool:
        """Tell whether `value` is a scalar that needs no conversion and is within its bounds.

        Such values spare nat-translate the import of pydantic, a quarter of its start.
        """
        kind, limits = type(value), self.limits
        if kind is str and get_origin(self.type) is Literal:
            return value in get_args(self.type) and not limits
        if kind in (int, float) and kind in self.kinds and limits.keys() <= _BOUNDS.keys():
            within = (getattr(operator, name)(value, bound) for name, bound in limits.items())
            return -math.inf < value < math.inf and all(within)
        return (
            kind in (bool, str, NoneType) and kind in self.kinds and (value is None or not limits)
        )

    @cached_property
    def _adapter(self) -> "TypeAdapter[Any]":
        from pydantic import Field, TypeAdapter

        # In a tuple, since pydantic takes no rules for a type that has its own.
        limited = Annotated[self.type, Field(**self.limits)]  # type: ignore[name-defined]
        return TypeAdapter(tuple[limited], config=_RULES)

    def _raise_nested(self, fault: "ValidationError") -> None:
        """Raise the fault of a group of settings within this one, if that is the cause."""
        for error in fault.errors():
            if isinstance(cause := error.get("ctx", {}).get("error"), UserError):
                raise cause from None
            key = ".".join([self.key, *map(str, error["loc"][1:])])
            if error["type"] == "unexpected_keyword_argument":
                raise UserError(f"{key} is not a setting.") from None
            if error["type"] == "missing":
                raise UserError(f"{key} is required.") from None


@cache
def settings_of(kind: Any) -> dict[str, Setting]:
    """Return the declared settings of a `settings` class, by field name."""
    types, prefix = get_type_hints(kind, include_extras=True), _prefix(kind)
    found = {}
    for each in (each for each in fields(kind) if "help" in each.metadata):
        default = each.default if each.default_factory is MISSING else each.default_factory()
        default = ... if default is MISSING else default
        found[each.name] = Setting(prefix + each.name, types[each.name], default, **each.metadata)
    return found


def keys_of(*kinds: Any) -> dict[str, Setting]:
    """Return these classes' settings by dotted key, with a nested class's in its place."""
    found: dict[str, Setting] = {}
    for each in (each for kind in kinds for each in settings_of(kind).values()):
        found |= keys_of(each.type) if hasattr(each.type, "_section") else {each.key: each}
    return found


def parse(kind: type[Section], values: Mapping[str, Any]) -> Section:
    """Make a `settings` class from a user's keys, refusing unknown and missing ones by name."""
    declared, prefix = settings_of(kind), _prefix(kind)  # type: ignore[arg-type]
    for name in values:
        if name not in declared:
            raise UserError(unknown_key(f"{prefix}{name}", [s.key for s in declared.values()]))
    for name, each in declared.items():
        if each.default is ... and name not in values:
            raise UserError(f"{each.key} is required.")
    return kind(**values)


def checked_argument(name: str, value: Any, kind: Any, **limits: Any) -> Any:
    """Check a function's argument as the type `kind`, by the rules and messages of a `setting`."""
    return Setting(name, kind, ..., "", limits).checked(value)


def listed(value: str | Iterable[str] | None) -> list[str]:
    """Return the distinct values of a setting that takes nothing, one value or a list."""
    return list(dict.fromkeys([value] if isinstance(value, str) else value or []))


def unknown_key(key: str, known: Iterable[str]) -> str:
    """Return the message for a key that is not a setting, with the nearest name that is."""
    names = list(known)
    if nearest := difflib.get_close_matches(key, names, 1, 0.75):
        return f"{key} is not a setting. Did you mean {nearest[0]}?"
    return f"{key} is not a setting." + (f" Choose from: {', '.join(names)}." if names else "")


def _in_words(kind: Any, limits: Mapping[str, Any]) -> str:
    origin, parts = get_origin(kind), [each for each in get_args(kind) if each is not NoneType]
    if hasattr(kind, "__metadata__"):  # Annotated
        inner = [x for each in parts[1:] for x in getattr(each, "metadata", [each])]
        return _in_words(
            parts[0], {k: getattr(x, k) for x in inner for k in _BOUNDS if hasattr(x, k)}
        )
    if origin is Literal:
        return f"one of {', '.join(map(str, parts))}" if len(parts) > 1 else str(parts[0])
    if _is_union(kind):
        parts = [each for each in parts if each is not int or float not in parts]
        return ", or ".join(_in_words(each, limits) for each in parts)
    if origin in (list, tuple):
        return f"a list in which each is {_in_words(parts[0], {})}"
    name = _TYPE_NAMES.get(kind, "a group of settings")
    bounds = {key: limits[key] for key in _BOUNDS if key in limits}
    if kind not in (int, float) or not bounds:
        return name
    if bounds.keys() == {"ge", "le"}:
        return f"{name} from {bounds['ge']} to {bounds['le']}"
    words = [f"{_BOUNDS[key]} {bound}" for key, bound in bounds.items()]
    return f"{name} {' and '.join(words)}"


def _is_union(kind: Any) -> bool:
    return get_origin(kind) in (Union, UnionType)


def _prefix(kind: Any) -> str:
    return f"{kind._section}." if kind._section else ""
