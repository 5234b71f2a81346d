"""The values that data and web programs pass arrive equal and of the same type, with no set-up."""

import io
import random
import subprocess
import sys
import threading
import time
import tracemalloc
import warnings
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from zoneinfo import ZoneInfo

import attrs
import freezegun
import numpy as np
import pandas as pd
import pendulum
import pyarrow as pa
import pydantic
import pytest
import time_machine
from dateutil import tz
from numpy.typing import NDArray

from flowq.errors import UnreadableValue, UnsupportedValue
from flowq.values.codec import check_type, decode, digest, encode
from flowq.values.types import dump_type, load_type
from tests.values import samples
from tests.values.samples import EVERY, PADDED, Hashed, Holder, assert_same, name_of
from tests.values.test_codec import damaged


@pytest.mark.parametrize("value", EVERY, ids=name_of)
def test_a_value_arrives_the_same_and_encodes_to_the_same_bytes_again(value):
    check_type(type(value))
    payload = encode(value)
    assert_same(decode(payload), value)
    assert encode(decode(payload)) == payload
    many = encode([value] * 16)
    assert_same(decode(many)[-1], value)
    assert encode(decode(many)) == many


def test_random_frames_arrive_the_same():
    rng = random.Random(1)
    for _ in range(40):
        columns = rng.choices(samples.COLUMNS[:6] * 4 + samples.COLUMNS, k=rng.randint(1, 6))
        frame = samples.frame_of(columns).iloc[:: rng.choice([1, -1, 2])]
        frame.index = rng.choice(samples.INDEXES)[: len(frame)]
        payload = encode(frame)
        assert_same(decode(payload), frame)
        assert encode(decode(payload)) == payload


def test_what_arrives_can_be_changed_in_place():
    array, frame = decode(encode([np.zeros(2), pd.DataFrame({"a": [1], "b": [2], "c": ["x"]})]))
    array += 1
    frame.loc[0] = [3, 4, "y"]
    assert (array.tolist(), frame.loc[0].tolist()) == ([1, 1], [3, 4, "y"])


def test_the_rows_of_itertuples_arrive_where_their_class_was_never_made():
    rows = list(pd.DataFrame({"a": range(20), "b c": 0.5}).itertuples())
    program = "rows = decode(payload); print(rows[1], to_json(rows[1]), encode(rows) == payload)"
    printed = "Pandas(Index=1, a=1, _2=0.5) {'Index': 1, 'a': 1, '_2': 0.5} True\n"
    assert python(program, encode(rows)) == printed


def test_an_array_is_stored_as_npy():
    payload = encode(np.eye(2))
    stored = np.load(io.BytesIO(payload[payload.index(b"\x93NUMPY") :]), allow_pickle=False)
    assert_same(stored, np.eye(2))


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame, lambda array: Holder({"a": [array]})])
def test_an_array_is_copied_once_each_way(wrap):
    array = np.ones((500_000, 2), order="F" if wrap is pd.DataFrame else "C")
    value = wrap(array)
    decode(encode(wrap(array[:1])))
    tracemalloc.start()
    try:
        payload = encode(value)
        assert tracemalloc.get_traced_memory()[1] < 1.1 * array.nbytes
        decode(payload)
        assert tracemalloc.get_traced_memory()[1] < 2.1 * array.nbytes
    finally:
        tracemalloc.stop()


def test_equal_values_have_equal_bytes_however_they_lie_in_memory():
    dirty = np.frombuffer(b"\xff" * PADDED.itemsize, PADDED).copy()
    for name in PADDED.names:
        dirty[name] = np.zeros(1, PADDED)[name]
    grown = pd.DataFrame({"a": [1, 2]})
    grown["b"] = [3, 4]
    text = pd.Series(["x", "a", "b", "y"])
    hidden = pd.Series([1, 9], dtype="Int64").mask([False, True])
    sliced = pa.array([True, None, False, True])[1:3]
    pairs = [
        (np.asfortranarray(np.eye(2, 3)), np.eye(2, 3)),
        (dirty, np.zeros(1, PADDED)),
        (grown, pd.DataFrame(np.array([[1, 3], [2, 4]]), columns=["a", "b"])),
        (text[1:3].reset_index(drop=True), pd.Series(["a", "b"])),
        (pd.concat([text[:1], text[1:]], ignore_index=True), text),
        (hidden, pd.Series([1, None], dtype="Int64")),
        (sliced, pa.array([None, False])),
    ]
    for one, other in pairs:
        assert encode(one) == encode(other)


def test_a_digest_sees_what_is_in_an_array_and_not_where_it_is_in_a_dict():
    one, other = np.zeros(3), np.ones(3)
    assert digest(encode({"a": one, "b": other})) == digest(encode({"b": other, "a": one}))
    assert digest(encode({"a": one, "b": other})) != digest(encode({"a": other, "b": one}))
    values = [one, other, one.view("i8"), one.reshape(3, 1), pd.Series(one), pd.Series(other)]
    assert len({digest(encode(value)) for value in values}) == len(values)


class Tagged(np.ndarray):
    pass


class Cents(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.int64(), "cents")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.ones(1, np.longdouble), "has the dtype float128.*astype"),
        (np.ones(1, np.dtype("i1", metadata={"unit": "m"})), "with metadata"),
        (np.ones(1).view(Tagged), "Tagged.*plain ndarray"),
        (np.broadcast_to(1.0, 10**12), "64 MiB"),
        ([np.zeros(2**20)] * 9, "64 MiB"),
        (
            pd.DataFrame({"a": [1], "b": [2], "c": [threading.Lock()]}),
            r"^message\['c'\]\[0\] .*Lock",
        ),
        (pd.Series([1], [object()]), r"^message\.index\[0\] has the type object"),
        (pd.offsets.CDay(calendar=np.busdaycalendar("1100000")), "calendar of its own"),
        (tz.tzlocal(), "tzlocal"),
        (pa.nulls(1, pa.list_(Cents())), "cents.*storage_type"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_change_is_refused_by_name(value, message):
    with pytest.raises(UnsupportedValue, match=message):
        encode(value)


def test_a_pendulum_day_stays_a_day_and_24_hours_stay_hours():
    eve = pendulum.datetime(2030, 10, 26, 12, tz="Europe/Paris")
    day, hours = decode(encode([pendulum.duration(days=1), pendulum.duration(hours=24)]))
    assert ((eve + day).hour, (eve + hours).hour) == (12, 11)


def test_a_time_in_the_machines_own_zone_is_the_same_instant_on_another(monkeypatch):
    def move_to(zone):
        monkeypatch.setenv("TZ", zone)
        time.tzset()

    try:
        move_to("Europe/Paris")
        local = samples.SUMMER.replace(tzinfo=tz.tzlocal())
        payload = encode([[local] * 16, pd.Timestamp(local)])
        move_to("Asia/Tokyo")
        many, stamp = decode(payload)
    finally:
        monkeypatch.undo()
        time.tzset()
    assert many[0].isoformat() == stamp.isoformat() == "2030-07-01T12:00:00+02:00"


def test_a_frozen_time_arrives_as_a_real_one_where_time_is_not_frozen():
    real = [datetime(2030, 1, 1, tzinfo=UTC), date(2030, 1, 1)] * 8
    with freezegun.freeze_time("2030-01-01"):
        frozen = [datetime.now(UTC), date.today()] * 4 + real[:8]
        assert name_of(frozen[0]) == "FakeDatetime"
        payload, declared = encode(frozen), dump_type(datetime)
        assert decode(payload) == frozen
        assert encode(decode(payload)) == payload == encode(real)
    assert list(map(type, decode(payload))) == list(map(type, real))
    assert load_type(declared) is datetime


def test_a_time_under_time_machine_arrives_the_same():
    with time_machine.travel(datetime(2030, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo")), tick=False):
        now = datetime.now().astimezone()
        assert_same(decode(encode(now)), now)
    assert now.utcoffset() == timedelta(hours=9)


def test_an_attrs_class_is_not_initialised_again_and_leaves_its_caches_behind():
    @attrs.frozen(cache_hash=True)
    class Price:
        cents: int = attrs.field(converter=lambda amount: amount * 100)

        @cached_property
        def lock(self):
            return threading.Lock()

    for value in (Price(2), Hashed("a")):
        before = encode(value)
        assert hash(value) == hash(decode(before))
        assert getattr(value, "lock", True)
        assert encode(value) == before
        assert decode(before) == value


def test_a_stored_attrs_instance_takes_the_defaults_of_new_fields(monkeypatch):
    def deploy(**fields):
        cls = attrs.make_class("Versioned", fields, slots=True)
        monkeypatch.setattr(sys.modules[__name__], "Versioned", cls, raising=False)
        return cls

    payload = encode(deploy(a=attrs.field())(1))
    doubled = attrs.Factory(lambda self: self.a * 2, takes_self=True)
    changed = deploy(a=attrs.field(), b=attrs.field(factory=list), c=attrs.field(default=doubled))
    assert decode(payload) == changed(1, [], 2)
    deploy(a=attrs.field(), needed=attrs.field())
    with pytest.raises(UnreadableValue, match="'needed'"):
        decode(payload)


def test_declared_types_are_checked_down_to_their_fields():
    @attrs.define
    class Guarded:
        lock: threading.Event

    for carried in (NDArray[np.float32], np.floating, pydantic.Secret[int], list[Fraction]):
        check_type(carried)
    for refused in (Guarded, pydantic.Secret[threading.Event]):
        with pytest.raises(UnsupportedValue, match="Event"):
            check_type(refused)


def python(program, payload=b"", without=()):
    """Run a program that has `payload`, and to which some packages look uninstalled."""
    start = (
        f"import sys; sys.modules.update(dict.fromkeys({without!r})); import flowq\n"
        "from flowq.values.codec import decode, digest, encode\n"
        "from flowq.values.json import from_json, json_schema, to_json\n"
        "payload = sys.stdin.buffer.read()\n"
    )
    done = subprocess.run(
        [sys.executable, "-c", start + program], input=payload, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def test_a_library_is_imported_only_to_read_one_of_its_values():
    program = """
import dataclasses, fractions
def loaded():
    names = "arrow attr dateutil freezegun numpy pandas pendulum pyarrow pydantic pytz"
    print(*(name for name in names.split() if name in sys.modules), end=";")
Row = dataclasses.make_dataclass("Row", [("x", fractions.Fraction)])
to_json(decode(encode([from_json({"x": "1/3"}, Row)] * 16))), json_schema(Row), digest(payload)
loaded()
array, secret, url = decode(payload)
print(array.sum(), secret.get_secret_value(), url, end=";")
loaded()
"""
    sent = [np.ones(3), pydantic.SecretStr("a"), pydantic.HttpUrl("http://a/")]
    assert python(program, encode(sent)) == ";3.0 a http://a/;numpy pydantic;"


def test_a_reader_that_lacks_the_library_is_told_and_can_still_show_the_rest():
    program = """
print(decode(payload, outline=True))
try:
    decode(payload)
except flowq.UnreadableValue as error:
    print(error)
"""
    shown, error = python(program, encode([np.ones(3), np.int8(1)]), ["numpy"]).splitlines()
    assert shown == "['<numpy.ndarray>', 1]"
    assert error.endswith("Install numpy here.")


def test_pandas_needs_no_pyarrow():
    program = """
import pandas as pd
frame = decode(payload).assign(text=["a", None], kind=pd.Categorical(["x", "y"]))
pd.testing.assert_frame_equal(decode(encode(frame)), frame)
print(to_json(frame)["data"])
"""
    sent = pd.DataFrame({0: [Decimal(1), None]})
    printed = python(program, encode(sent), ["pyarrow"])
    assert printed == "[['1', 'a', 'x'], [None, None, 'y']]\n"


def test_flowq_may_be_imported_while_time_is_frozen():
    program = """
import datetime, freezegun
with freezegun.freeze_time("2030-01-01"):
    from flowq.values.codec import decode, encode
    frozen = encode(datetime.datetime.now())
assert encode(datetime.datetime(2030, 1, 1)) == frozen
assert type(decode(frozen)) is datetime.datetime
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_decode_raises_only_unreadable_value_on_damaged_values():
    rng = random.Random(3)
    seeds = [payload for payload in map(encode, EVERY) if len(payload) < 1500]
    refused = 0
    with warnings.catch_warnings(action="ignore"):
        for _ in range(4000):
            payload = damaged(rng, rng.choice(seeds))
            for read in (decode, digest):
                try:
                    read(payload)
                except UnreadableValue:
                    refused += read is decode
    assert 2000 < refused < 4000


def test_a_stored_array_of_objects_is_never_unpickled_or_taken_for_pointers():
    with pytest.raises(UnreadableValue):
        decode(encode(np.ones(2, "<i8")).replace(b"'<i8'", b"'|O' "))
