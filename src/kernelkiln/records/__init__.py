"""The stored formats, and the one way from JSON to them."""

from __future__ import annotations

from dataclasses import fields
from functools import cache
from typing import Any, TypeVar, cast

Record = TypeVar("Record")


def from_json(kind: type[Record], data: Any) -> Record:
    """Build a record from parsed JSON, or raise a ValueError that names the key at fault.

    Keys that a later kiln added are ignored, except by the lock and the promise, where one could be a demand.
    """
    from pydantic import ValidationError

    try:
        return cast(Record, _adapter(kind).validate_python(data))  # type: ignore[arg-type]
    except ValidationError as invalid:
        error = invalid.errors()[0]
    where = ".".join(str(part)[:60] for part in error["loc"])
    raise ValueError(": ".join(filter(None, (where, error["msg"].removeprefix("Value error, ")))))


def drop_defaults(data: dict[str, Any], kind: Any, *names: str) -> dict[str, Any]:
    """Remove these keys of a dataclass's JSON where they have their defaults, so that older files stay as they were."""
    for each in fields(kind):
        if each.name in names and data[each.name] == (
            each.default_factory() if callable(each.default_factory) else each.default
        ):
            del data[each.name]
    return data


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
