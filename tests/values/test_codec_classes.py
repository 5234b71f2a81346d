"""A stored class is found again in another process, and only among what is loaded."""

import subprocess
import sys
from contextlib import suppress

import msgpack
import pytest

from flowq.errors import UnreadableValue
from flowq.values.codec import decode
from flowq.values.codec.format import Tag

SCRIPT = """
import dataclasses, sys
from flowq.values.codec import decode, digest, encode

@dataclasses.dataclass
class Order:
    tags: set

def define():
    @dataclasses.dataclass(slots=True)
    class Local:
        x: int
    return Local

VALUE = [Order({"a", "b", "c", (1, "d")}), define()(1)]

def main():
    for line in sys.stdin:
        theirs = bytes.fromhex(line)
        assert decode(theirs) == VALUE
        assert digest(theirs) == digest(encode(VALUE))
    assert "pydantic" not in sys.modules
    print(encode(VALUE).hex())

if __name__ == "__main__":
    main()
"""

GENERIC = """
import sys, typing, pydantic
from flowq.values.codec import decode, encode

class Box(pydantic.BaseModel, typing.Generic[typing.AnyStr]):
    item: typing.AnyStr

if stored := sys.stdin.read():
    got = decode(bytes.fromhex(stored))
    print(type(got) is Box[typing.Literal["a", "b"]], got.item)
else:
    print(encode(Box[typing.Literal["a", "b"]](item="a")).hex())
"""


def python(*args, cwd, given=""):
    done = subprocess.run(
        [sys.executable, *args], cwd=cwd, input=given, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("command", [["workers/foo.py"], ["-m", "workers.foo"]])
def test_a_script_and_a_worker_in_another_checkout_share_their_classes(tmp_path, command):
    laptop, server = tmp_path / "laptop", tmp_path / "srv" / "app"
    for checkout in (laptop, server):
        (checkout / "workers").mkdir(parents=True)
        (checkout / "workers" / "__init__.py").touch()  # or this repository's would be found
        (checkout / "workers" / "foo.py").write_text(SCRIPT)
    sent = python(*command, cwd=laptop)
    reply = python("-c", "import workers.foo; workers.foo.main()", cwd=server, given=sent)
    assert python(*command, cwd=laptop, given=reply + sent)


def test_a_generic_model_arrives_where_it_was_never_written_out(tmp_path):
    sent = python("-c", GENERIC, cwd=tmp_path)
    assert python("-c", GENERIC, cwd=tmp_path, given=sent) == "True a\n"


def naming(module, name, tag):
    marker = msgpack.packb([["class", module, name, False, None], []])
    return msgpack.packb([msgpack.ExtType(tag, marker), "argument"])


def test_a_class_that_is_not_loaded_is_named_and_not_imported(tmp_path, monkeypatch):
    (tmp_path / "unloaded_orders.py").write_text("class Order: pass")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UnreadableValue, match=r"'Order' of 'unloaded_orders'.*FLOWQ_IMPORTS"):
        decode(naming("unloaded_orders", "Order", Tag.DATACLASS))
    assert "unloaded_orders" not in sys.modules


class Plain:
    def __init__(self, *args):
        pytest.fail("a message called a class")


def function(*args):
    pytest.fail("a message called a function")


@pytest.mark.parametrize("name", ["Plain", "function", "lazy"])
def test_nothing_that_a_message_names_is_called(name, monkeypatch):
    monkeypatch.setitem(globals(), "__getattr__", function)
    for tag in Tag:
        ignores_the_name = tag in (Tag.SHOWN, Tag.NUMBER, Tag.KEPT)
        with (suppress if ignores_the_name else pytest.raises)(UnreadableValue):
            decode(naming(__name__, name, tag))
