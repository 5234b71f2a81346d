"""JSON is read exactly and as the declared type, and its schema says what is read."""

import enum
import ipaddress
import json
import random
import re
from collections import ChainMap, Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from numbers import Real
from pathlib import Path
from types import MappingProxyType, SimpleNamespace
from typing import Annotated, Any, Literal, NamedTuple, Never, NotRequired, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import arrow
import numpy as np
import pandas as pd
import pendulum
import pydantic
import pytest
from jsonschema import Draft202012Validator, FormatChecker
from numpy.typing import NDArray
from pydantic import AliasChoices, AliasPath, BaseModel, Field, SecretStr
from typing_extensions import TypeAliasType

from flowq.errors import InvalidInput
from flowq.values.codec import decode, encode
from flowq.values.json import as_declared, from_json, json_schema, parse_json, to_json
from flowq.values.types import describe, matcher
from tests.values.samples import EVERY, Slotted, Validated, assert_same, name_of
from tests.values.test_codec import Access

LONG = "1.123456789012345678"


class Size(enum.Enum):
    SMALL = 1
    LARGE = "l"


class Point(NamedTuple):
    x: int
    y: str = "a"


class Options(TypedDict):
    x: int
    y: NotRequired[date]


@dataclass
class Node:
    x: int
    y: "Node | None" = None


@dataclass
class Scaled:
    x: int
    y: InitVar[int] = 1
    z: int = field(init=False, default=0)

    def __post_init__(self, y):
        self.x *= y


class Leaf(BaseModel):
    x: int
    y: Size = Size.SMALL


class Branch(BaseModel):
    x: list[Leaf] = []
    y: "Branch | None" = None


Tree = TypeAliasType("Tree", "int | list[Tree]")


def read(text, annotation):
    return from_json(parse_json(text), annotation)


@pytest.mark.parametrize(
    ("text", "annotation", "value"),
    [
        (LONG, Decimal, Decimal(LONG)),
        ("1.10", Decimal, Decimal("1.10")),
        ("1e400", Decimal, Decimal("1e400")),
        (LONG, float | Decimal, Decimal(LONG)),
        ("1.5", Decimal | float, 1.5),
        (LONG, Fraction, Fraction(LONG)),
        ('"1/3"', Fraction, Fraction(1, 3)),
        ("2.0", int, 2),
        ("1e3", int | str, 1000),
        ("2.0", int | float, 2.0),
        ("12345678901234567890.0", int, 12345678901234567890),
        ("2", float, 2.0),
        ("1.0", Size, Size.SMALL),
        ("3.0", Access, Access.READ | Access.WRITE),
        ("2.0", Literal[1, 2], 2),
        ("86399999999.000001", timedelta, timedelta(seconds=86399999999, microseconds=1)),
        ('{"a": [1.5]}', Any, {"a": [1.5]}),
        ('{"a": 1.5}', SimpleNamespace, SimpleNamespace(a=1.5)),
        (f'{{"{LONG}": 2.0}}', dict[Decimal, int], {Decimal(LONG): 2}),
        ('{"[1, 2]": 1}', dict[tuple[int, int], int], {(1, 2): 1}),
        ('{"a": 1}', MappingProxyType[str, int], MappingProxyType({"a": 1})),
        ('{"x": 2.0, "y": 3}', Scaled, Scaled(6)),
        ('{"x": 1, "_token": "u"}', Slotted, Slotted(1, "u")),
        ('{"when": "2030-01-31"}', Validated, Validated(date(2030, 1, 31))),
        ('"a"', SecretStr, SecretStr("a")),
        (LONG, pydantic.Secret[Decimal], pydantic.Secret(Decimal(LONG))),
        ('"192.0.2.1"', ipaddress.IPv4Address, ipaddress.ip_address("192.0.2.1")),
        ('"a+"', re.Pattern[str], re.compile("a+")),
        ('"2030-01-31T00:00:00"', pendulum.DateTime, pendulum.DateTime(2030, 1, 31)),
        ('"2030-01-31T00:00:00Z"', arrow.Arrow, arrow.get(2030, 1, 31)),
        ('"2030-01-31T00:00:00.000000001"', pd.Timestamp, pd.Timestamp(2030, 1, 31, nanosecond=1)),
        ("1.000000001", pd.Timedelta, pd.Timedelta(10**9 + 1)),
        ("2.0", np.int8, np.int8(2)),
        ("[[1, 2.0]]", NDArray[np.int16], np.array([[1, 2]], "i2")),
        ("[1, 2.5]", np.ndarray, np.array([1, 2.5])),
        (f"[{2**60 + 1}, 0.5]", np.ndarray, np.array([2**60 + 1, 0.5], object)),
        (f"[{2**60 + 1}, null]", pd.Series, pd.Series([2**60 + 1, None], dtype=object)),
        (
            '[{"a": 1, "b": "x"}, {"a": 2}]',
            pd.DataFrame,
            pd.DataFrame({"a": [1, 2], "b": ["x", None]}),
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_json_is_read_exactly_as_the_declared_type(text, annotation, value):
    assert_same(decode(encode(read(text, annotation))), value)


@pytest.mark.parametrize(
    ("text", "annotation", "message"),
    [
        ("2.5", int, r"input \(float\) is not a valid int: write a whole number"),
        ("2.0000000000000000001", int, "whole number"),
        ("2.0000000000000000001", Literal[2], "one of"),
        ('{"x": 2.0000000000000000001}', Leaf, "whole number"),
        ("1e999999999", int, "whole number"),
        ("1e999999999", Fraction, "not a valid Fraction"),
        ("1e999999999", timedelta, "seconds"),
        ("1e99999999999999999999", int | Decimal | timedelta | Fraction, "fits no member"),
        ("true", int, "whole number"),
        ("1e999", float, "within its range"),
        ("1e39", np.float32, "within its range"),
        ("[1e999]", Any, r"input\[0\] is too large for a float"),
        ("128", np.int8, "from -128 to 127"),
        ("[[1], [1, 2]]", np.ndarray, "one length"),
        ('"01/02/2030"', pd.Timestamp, "2030-01-31"),
        ('{"1.0": 1, "1.00": 2}', dict[Decimal, int], "two keys that mean the same"),
        ('{"y": "a"}', Point, "lacks 'x'"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_json_that_the_type_cannot_hold_is_refused(text, annotation, message):
    with pytest.raises(InvalidInput, match=message):
        read(text, annotation)


class Priced(BaseModel):
    kind: Literal["priced"] = "priced"
    price: Decimal


class Measured(BaseModel):
    kind: Literal["measured"]
    price: float


@dataclass
class Line:
    price: Decimal


class Pair(NamedTuple):
    count: int
    price: Decimal


@pytest.mark.parametrize(
    ("annotation", "template"),
    [
        (Decimal, "%s"),
        (Decimal | None, "%s"),
        (float | Decimal, "%s"),
        (Annotated[Decimal, Field(gt=0, strict=True)], "%s"),
        (Annotated[Decimal, pydantic.WithJsonSchema({"type": "number"})], "%s"),
        (Annotated[Decimal, pydantic.BeforeValidator(lambda data: data)], "%s"),
        (list[dict[str, Decimal]], '[{"a": %s}]'),
        (tuple[float, Decimal], "[0.5, %s]"),
        (tuple[Decimal, ...], "[1, %s]"),
        (Sequence[Line], '[{"price": %s}]'),
        (Pair, "[1, %s]"),
        (
            Annotated[Priced | Measured, Field(discriminator="kind")],
            '{"kind": "priced", "price": %s}',
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_model_gets_every_digit_of_a_decimal(annotation, template):
    model = pydantic.create_model("Model", it=(annotation, ...))
    assert f"Decimal('{LONG}')" in repr(read(f'{{"it": {template % LONG}}}', model))


def test_a_models_other_fields_get_numbers_as_pydantic_would_give_them():
    class Mixed(BaseModel, populate_by_name=True):
        a: Decimal = Field(alias="A")
        b: Decimal = Field(validation_alias=AliasChoices("B", AliasPath("deep", 1, "b")))
        count: pydantic.StrictInt
        ratio: float
        anything: Any
        rounded: Annotated[Decimal, pydantic.BeforeValidator(lambda number: round(number, 1))]

    text = f"""{{"A": 1.10, "deep": [0, {{"b": {LONG}}}], "count": 9007199254740993.0,
        "ratio": {LONG}, "anything": [2.0], "rounded": 1.260}}"""
    got = [Decimal("1.10"), Decimal(LONG), 2**53 + 1, float(LONG), [2.0], Decimal("1.3")]
    for given in (text, text.replace('"A"', '"a"')):
        assert repr(list(vars(read(given, Mixed)).values())) == repr(got)


def test_a_python_value_is_kept_if_it_fits_and_else_read_as_json():
    def declared(value, annotation):
        return as_declared(value, annotation, "answer", "the request")

    fitting = {"x": 1}
    assert declared(fitting, Leaf | dict) is fitting
    assert declared(fitting, Leaf) == Leaf(x=1)
    assert declared(0.1, Decimal) == Decimal("0.1")
    day = date(2030, 1, 31)
    assert declared({"x": 1.0, "y": day}, Options) == {"x": 1, "y": day}
    assert declared({"x": [Leaf(x=1), {"x": 2}]}, Branch) == Branch(x=[Leaf(x=1), Leaf(x=2)])
    assert declared({1: "2030-01-31"}, dict[int, date]) == {1: day}
    with pytest.raises(InvalidInput, match=r"answer is dict.* request takes Leaf\. answer\.x: "):
        declared({"x": "a"}, Leaf)
    for wrong in (Node(1), object(), (1,), b"1"):
        for annotation in (Leaf, Options, int, list[int], dict[str, int], Size, np.ndarray):
            with pytest.raises(InvalidInput):
                declared(wrong, annotation)


@pytest.mark.parametrize("value", EVERY, ids=name_of)
def test_every_carried_value_can_be_written_as_standard_json(value):
    for shown in (value, decode(encode(value), outline=True)):
        assert " at 0x" not in json.dumps(to_json(shown), allow_nan=False)


@pytest.mark.parametrize(
    ("value", "written"),
    [
        ({1: "a", "1": "b"}, [[1, "a"], ["1", "b"]]),
        (np.array([[1.5, np.inf]]), [[1.5, "inf"]]),
        (np.array(["2030-01-31", "NaT"], "M8[ns]"), ["2030-01-31T00:00:00.000000000", None]),
        (
            [np.timedelta64(1500, "ms"), np.bool_(True), np.float64(1), pd.NA],
            [1.5, True, 1.0, None],
        ),
        (np.timedelta64(2, "M"), "2 months"),
        (
            pd.Series([1, None], ["a", "b"], "Int8", "n"),
            {"name": "n", "index": ["a", "b"], "data": [1, None]},
        ),
        (
            pd.DataFrame({"a": [2**60 + 1], "b": 0.5}),
            {"columns": ["a", "b"], "index": [0], "data": [[2**60 + 1, 0.5]]},
        ),
        (
            ChainMap({"a": 1}, {"a": 2, "b": pendulum.date(2030, 1, 31)}),
            {"a": 1, "b": "2030-01-31"},
        ),
        (pydantic.NameEmail("A", "a@example.com"), "A <a@example.com>"),
    ],
    ids=name_of,
)
def test_a_value_is_written_whole(value, written):
    assert to_json(value) == written


LEAF_TYPES = [
    *(None, bool, int, float, str, bytes, Any, Never, Decimal, Fraction, date, datetime, time),
    *(timedelta, UUID, Path, ZoneInfo, ipaddress.IPv4Address, SimpleNamespace, Real, Hashable),
    *(Size, Access, Literal["a", 1, None], Literal[True], Point, Options, Node, Scaled, Slotted),
    *(Tree, np.int8, np.float16, NDArray[np.uint8], pd.Series, list, dict, tuple[()], Counter[str]),
]
KEY_TYPES = [str, int, float, bool, Size, date, int | None, Literal["a", 1], Any]
SCALARS = [
    *(None, True, False, 0, 1, 2, -1, 300, 70000, 1.0, 2.0, 0.5, "", "a", "l", "1", "1.5", "nan"),
    *("SMALL", "READ", "YQ==", "2030-01-31", "09:00", "Asia/Tokyo", "192.0.2.1", str(UUID(int=1))),
]
KEYS = [
    "x",
    "x",
    "x",
    "y",
    "y",
    "z",
    "data",
    "a",
    "1",
    "1.0",
    " 1",
    "true",
    "null",
    '"a"',
    "2030-01-31",
]

FORMATS = FormatChecker(())
for name, parse in {
    "byte": lambda text: re.fullmatch(r"([\w+/]{4})*([\w+/]{3}=|[\w+/]{2}==)?", text).group(),
    "date": date.fromisoformat,
    "date-time": datetime.fromisoformat,
    "time": time.fromisoformat,
    "decimal": Decimal,
    "fraction": Fraction,
    "uuid": UUID,
    "time-zone": ZoneInfo,
    "ipv4": ipaddress.IPv4Address,
}.items():
    FORMATS.checks(name, Exception)(
        lambda data, parse=parse: not isinstance(data, str) or parse(data) is not None
    )


def random_type(rng, depth=2):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(LEAF_TYPES)
    one, other, key = (
        random_type(rng, depth - 1),
        random_type(rng, depth - 1),
        rng.choice(KEY_TYPES),
    )
    return rng.choice(
        [
            *(list[one], deque[one], Sequence[one], tuple[one, ...], tuple[one, other], set[int]),
            *(dict[key, one], Mapping[key, one], defaultdict[key, one], Iterable[int]),
            Annotated[one, "note"] | Annotated[other, "note"],
        ]
    )


def random_data(rng, depth=3):
    if depth == 0 or rng.random() < 0.4:
        return rng.choice(SCALARS[: rng.choice([8, 12, None, None])])
    items = [
        random_data(rng, depth - rng.randint(1, depth)) for _ in range(rng.choice([0, 1, 1, 2]))
    ]
    return rng.choice([items, {rng.choice(KEYS): item for item in items}])


def validator_for(annotation):
    schema = json.loads(json.dumps(json_schema(annotation)))
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema, format_checker=FORMATS)


# What the schema leaves to code: a rule that relates one part of the data to another.
BEYOND_SCHEMAS = "two keys that mean the same|one length at each level"


def test_a_schema_accepts_exactly_what_from_json_does():
    rng = random.Random(1)
    verdicts = Counter()
    for annotation in (*LEAF_TYPES, *(random_type(rng) for _ in range(120))):
        validator = validator_for(annotation)
        for data in (*SCALARS, *(random_data(rng) for _ in range(60))):
            try:
                value, accepted = read(json.dumps(data), annotation), True
                assert matcher(annotation)(value), (describe(annotation), data)
            except InvalidInput as error:
                accepted = bool(re.search(BEYOND_SCHEMAS, str(error))) and validator.is_valid(data)
            assert validator.is_valid(data) == accepted, (describe(annotation), data)
            verdicts[accepted] += 1
    assert min(verdicts.values()) > 1000


def test_a_schema_holds_the_schemas_of_models_with_their_own_definitions():
    namesake = pydantic.create_model("Branch", x=(Priced, ...))
    annotation = tuple[Branch, namesake, Branch | None]
    validator = validator_for(annotation)
    good = [{"y": {"x": [{"x": 1, "y": "l"}]}}, {"x": {"price": 1}}, {}]
    assert validator.is_valid(good)
    assert from_json(good, annotation)[1].x == Priced(price=1)
    for bad in ([{"y": {"x": [{"x": 1, "y": 2}]}}, *good[1:]], [{}, {"x": {}}, None]):
        assert not validator.is_valid(bad)
        with pytest.raises(InvalidInput):
            from_json(bad, annotation)


def test_a_records_schema_has_what_a_form_needs():
    assert json_schema(Node) == {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$ref": "#/$defs/Node",
        "$defs": {
            "Node": {
                "title": "Node",
                "type": "object",
                "properties": {
                    "x": {"type": "integer"},
                    "y": {"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}], "default": None},
                },
                "required": ["x"],
                "additionalProperties": False,
            }
        },
    }


def test_what_is_written_is_read_back():
    values = [
        *(Decimal(LONG), Fraction(1, 3), datetime(2030, 1, 31, tzinfo=UTC), timedelta(0, 1, 1), 1j),
        *(
            b"\xff",
            float("-inf"),
            Access.READ | Access.WRITE,
            Node(1, Node(2)),
            Point(1),
            Leaf(x=1),
        ),
        *(ZoneInfo("Asia/Tokyo"), np.eye(2), np.datetime64("2030-01-31T09:00"), pd.NaT, pd.NA),
        *(pd.DataFrame({"a": [1], "b": "x"}, ["r"]), pd.Series([0.5], ["r"], name="s")),
    ]
    for value in values:
        text = json.dumps(to_json(value))
        assert validator_for(type(value)).is_valid(json.loads(text))
        assert_same(read(text, type(value)), value)
