"""JSON schemas for the tests of structured output, each with a value that it must allow."""

import datetime
import decimal
import enum
import ipaddress
import uuid
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def string(**keywords):
    return {"type": "string", **keywords}


class Colour(enum.Enum):
    RED = "red"
    DARK = 'very "dark"'


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    colour: Colour = Colour.RED


class Tree(pydantic.BaseModel):
    value: bool
    children: list["Tree"] = Field([], max_length=2)


class Owner(pydantic.BaseModel):
    name: str = Field(min_length=1, max_length=20, description="In full")
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    weight: float | None = Field(None, gt=0, lt=2.5)
    place: tuple[int, str]
    scores: dict[str, int]
    tree: Tree
    anything: Any = None


class Account(pydantic.BaseModel):
    id: uuid.UUID
    opened: datetime.datetime
    day: datetime.date
    lasts: datetime.timedelta
    address: ipaddress.IPv4Address
    balance: decimal.Decimal


class Link(pydantic.BaseModel):
    url: pydantic.HttpUrl


OWNER = {
    "name": "Zoë 🦊",
    "pet": {"kind": "dog", "colour": 'very "dark"'},
    "weight": 0.25,
    "place": [-3, "a\nb"],
    "scores": {"x": 1},
    "tree": {"value": True, "children": [{"value": False}]},
}
ACCOUNT = {
    "id": "123e4567-e89b-12d3-a456-426614174000",
    "opened": "2024-02-29T23:59:59.5+01:00",
    "day": "1999-12-31",
    "lasts": "P3DT4H",
    "address": "10.0.255.1",
    "balance": "-12.50",
}
# In zod's manner: safe integers, a pattern beside each format, records, tuples, and `not` for undefined.
ZOD = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "definitions": {"flag": {"type": "boolean"}},
} | record(
    count={"type": "integer", "minimum": 1 - 2**53, "maximum": 2**53 - 1},
    email=string(
        format="email", pattern=r"^(?!\.)(?!.*\.\.)[\w'+.-]*[\w+-]@([A-Za-z0-9][A-Za-z0-9-]*\.)+[A-Za-z]{2,}$"
    ),
    flags={
        "type": "object",
        "propertyNames": string(),
        "additionalProperties": {"$ref": "#/definitions/flag"},
    },
    pair={"type": "array", "items": [{"type": ["string", "null"]}, {"const": 1}], "additionalItems": False},
    note={"anyOf": [{"not": {}}, string()]},
)

ENFORCED = {
    "pydantic": (Owner.model_json_schema(), OWNER),
    "pydantic formats": (Account.model_json_schema(), ACCOUNT),
    "pydantic url": (Link.model_json_schema(), {"url": "https://example.com/a?b=1"}),
    "zod": (
        ZOD,
        {"count": -5, "email": "a.b@example.com", "flags": {"on": True}, "pair": [None, 1], "note": ""},
    ),
    "anything": ({}, [1.5e-7, {"a": None}, "\\"]),
    "any object": ({"type": "object"}, {"a": [], "b": {}}),
    "integers": ({"type": "integer", "exclusiveMinimum": -12, "maximum": 107.5}, 107),
    "fractions": ({"type": "number", "exclusiveMinimum": 0.1, "exclusiveMaximum": 0.100001}, 0.1000005),
    "negatives": ({"type": "number", "maximum": -0.5}, -1234.5),
    "whole numbers": ({"type": "number", "multipleOf": 1, "minimum": 0}, 12),
    "short text": (string(maxLength=3), "é🦊a"),
    "exact text": (string(minLength=4, maxLength=4), "ab c"),
    "long text": (
        record(a=string(minLength=20, maxLength=24), b=string(maxLength=2)),
        {"a": "é" * 20, "b": "x"},
    ),
    "nested long text": (
        record(a={"items": string(minLength=10)}, b=string(maxLength=2)),
        {"a": ["0123456789"], "b": "x"},
    ),
    "pattern": (string(pattern=r"^[A-Z]{2}-\d{2,4}(/\w+)?$"), "AB-123/x"),
    "pattern anywhere": (string(pattern="a.c|^x"), "zzabczz"),
    "pattern of escapes": (string(pattern=r'^["\\\n<]{1,3}$'), '"\\\n'),
    "pattern and length": (string(pattern="^(ab|c)+$", minLength=3, maxLength=5), "abcab"),
    "lookahead": (string(pattern=r"^(?=.*\d)(?!a)[ab1]{2,4}$"), "ba1"),
    "more formats": (
        record(a=string(format="ipv6"), b=string(format="hostname"), c=string(format="time")),
        {"a": "1:2:3:4:5:6:7:ffff", "b": "example.com", "c": "12:00:00Z"},
    ),
    "enum": ({"enum": ["a", "é\t", "1", 2, 2.5, None, True, [1], {"a": "<think>"}]}, "é\t"),
    "typed enum": ({"type": "integer", "enum": [1, "2", 3.5, 4]}, 4),
    "text or bounded": ({"anyOf": [string(maxLength=2), {"type": "integer", "minimum": 100}]}, 100),
    "counted items": ({"type": "array", "items": {"type": "null"}, "minItems": 2, "maxItems": 3}, [None] * 3),
    "prefix": (
        {"prefixItems": [{"const": 1}, {"const": 2}], "items": {"const": 3}, "minItems": 1},
        [1, 2, 3, 3],
    ),
    "optional members": (
        {"properties": {key: {"const": 0} for key in "abcd"}, "required": ["c"]},
        {"a": 0, "c": 0},
    ),
    "odd keys": (record(**{"": {"const": 1}, 'a "b"/~': {"const": 2}}), {"": 1, 'a "b"/~': 2}),
    "free keys": ({"propertyNames": {"pattern": "^[xy]$"}, "minProperties": 1, "maxProperties": 2}, {"x": 1}),
    "all of": (
        {"allOf": [{"properties": {"a": {"type": "integer", "minimum": 3}}}, record(a={"maximum": 5})]},
        {"a": 4},
    ),
    "one of": ({"oneOf": [{"type": "null"}, {"enum": [1, 2]}, {"const": 3}]}, 3),
    "recursion": (record(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}), {"next": {"next": None}}),
    "escaped reference": ({"$defs": {"a/c": {"const": 1}}, "$ref": "#/$defs/a~1c"}, 1),
    "dead branch": ({"anyOf": [record(a=False), {"items": {"enum": []}}]}, []),
}

DOUBLING = {f"d{i}": {"allOf": [{"$ref": f"#/$defs/d{i + 1}"}] * 2} for i in range(14)} | {"d14": {}}
TOO_LARGE = "too large or intricate"
UNSATISFIABLE = "no value that can be written fits it"

# With words of the error.
REFUSED = {
    **{
        keyword: (record(a={keyword: value}), f"properties.a.{keyword}: cannot be enforced")
        for keyword, value in {
            "not": string(),
            "if": {},
            "contains": {},
            "uniqueItems": True,
            "multipleOf": 3,
            "minProperties": 2,
            "patternProperties": {"a": {}},
            "dependencies": {"a": ["b"]},
            "dependentRequired": {"a": ["b"]},
            "dependentSchemas": {"a": {}},
            "unevaluatedItems": False,
            "unevaluatedProperties": False,
            "oneOf": [{"type": "integer"}, {"type": "number"}],
        }.items()
    },
    "dynamic reference": ({"$dynamicRef": "#a"}, '"$dynamicRef": cannot be enforced'),
    "limit beside enum": ({"enum": [1, 5], "minimum": 2}, "minimum: cannot be enforced beside enum"),
    "backreference": (string(pattern=r"(a)\1"), r"pattern: may not have \1"),
    "late lookahead": (string(pattern="a(?=b)"), "lookahead only after a leading ^"),
    "lookahead in a choice": (string(pattern="^(?!a)b|a"), "may not have | outside a group"),
    "open group": (string(pattern="(a"), "never closed"),
    "unknown type": ({"type": "text"}, 'type: must be a JSON type, got "text"'),
    "negative count": (string(minLength=-1), "minLength: must be an integer"),
    "other document": ({"$ref": "other.json"}, "must be # or start with #/"),
    "missing definition": ({"$ref": "#/$defs/a"}, "names nothing"),
    "cycle": ({"$defs": {"a": {"$ref": "#"}}, "$ref": "#/$defs/a"}, "is defined by itself"),
    "endless value": (record(next={"$ref": "#"}), UNSATISFIABLE),
    "empty range": ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, UNSATISFIABLE),
    "pattern against length": (string(pattern="^abc$", maxLength=2), UNSATISFIABLE),
    "two types": ({"allOf": [string(), {"type": "null"}]}, UNSATISFIABLE),
    "many members": (record(**{f"key{i}": string() for i in range(9000)}), TOO_LARGE),
    "many values": ({"enum": list(range(100_000))}, TOO_LARGE),
    "many cases": ({"allOf": [{"anyOf": [{}, {}]}] * 40}, TOO_LARGE),
    "doubling references": ({"$defs": DOUBLING, "$ref": "#/$defs/d0"}, TOO_LARGE),
    "many states": (string(pattern="^[ab]*a[ab]{30}$"), TOO_LARGE),
    "nested repeats": (string(pattern="((a{999}){999}){999}"), TOO_LARGE),
    "endless text": (string(minLength=10**12), TOO_LARGE),
}
