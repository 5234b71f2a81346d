"""Growing lists, whose items are stored once."""

import random
from dataclasses import dataclass

import pytest

import flowq
from flowq import Executor, GrowingList, UnsupportedValue, WorkflowBuilder, handler
from flowq.store import packing
from flowq.store.keys import Keys
from flowq.store.schema import KIB, MIB
from flowq.values import codec
from flowq.values.json import to_json
from tests.support.fleet import eventually


@dataclass
class Note:
    text: bytes


class Diary(Executor):
    def __init__(self, id):
        self.notes = GrowingList()
        super().__init__(id)

    @handler
    async def write(self, texts: list[bytes], ctx: flowq.WorkflowContext) -> list[Note]:
        self.notes += map(Note, texts)
        ctx.set_state("notes", self.notes)
        await ctx.add_event(flowq.WorkflowEvent("notes", self.notes))
        return self.notes


@flowq.executor
async def echo(notes: list[Note]) -> list[Note]:
    return notes


@flowq.executor
async def multiply(notes: list[Note], ctx: flowq.WorkflowContext[list[Note]]) -> None:
    for _ in range(100):
        await ctx.send_message(notes, delay=0.01)


echoing = WorkflowBuilder(start_executor=echo).build()
inner = flowq.WorkflowExecutor(echoing, id="inner")
diary = Diary("diary")
workflow = WorkflowBuilder(start_executor=diary).add_edge(diary, inner).build()
bundling = WorkflowBuilder(start_executor=multiply).add_edge(multiply, echo).build()


def texts(seed, count, size=KIB):
    chance = random.Random(seed)
    return [chance.randbytes(size) for _ in range(count)]


def joined(item):
    if isinstance(item, bytes):
        return item
    payload = item.own
    for chain in reversed(item.reference.get("chains", [])):
        at, items = chain.reference["at"], b"".join(each.data for each in chain.segments)
        payload = payload[:at] + items + payload[at:]
    return payload


@pytest.mark.parametrize("count", [0, 1, 40])
def test_it_arrives_equal_and_still_growing_and_is_shown_as_a_list(count):
    value = [GrowingList([Note(b"x")] * count + [GrowingList(range(count))])] * 20
    arrived = codec.decode(codec.encode(value))
    assert arrived == value
    assert type(arrived[0]) is type(arrived[0][-1]) is GrowingList
    assert to_json(arrived[0][-1]) == list(range(count))


def test_an_item_that_cannot_be_carried_is_named_by_its_position():
    with pytest.raises(UnsupportedValue, match=r"message\[1\] "):
        codec.encode(GrowingList([1, object()]))


@pytest.mark.parametrize("seed", range(5))
def test_cutting_loses_no_byte_even_of_a_payload_that_only_looks_like_a_list(seed):
    chance = random.Random(seed)
    lists = [GrowingList(texts(n, chance.randrange(30), chance.randrange(900))) for n in range(4)]
    payload = codec.encode([lists, codec.encode(lists[0])])
    for _ in range(200):
        damaged = bytearray(payload[: chance.randrange(len(payload) + 1)] or b"x")
        for _ in range(chance.randrange(20)):
            damaged[chance.randrange(min(len(damaged), 60))] = chance.randrange(256)
        assert joined(packing.item(bytes(damaged))) == damaged


def test_a_turn_writes_only_what_it_adds(workers):
    session = workflow.submit(texts(0, 300), keep_open=True, record=True)
    session.result(timeout=30)
    before = workers.redis.client.info("stats")["total_net_input_bytes"]
    [notes] = session.send(texts(1, 1)).result(timeout=30).get_outputs()
    assert workers.redis.client.info("stats")["total_net_input_bytes"] - before < 60 * KIB
    assert [note.text for note in notes] == texts(0, 300) + texts(1, 1)


def test_a_fork_outlives_its_original_and_deleting_both_leaves_no_segment(fleet):
    fleet.start_worker()
    written = [*texts(2, 700), *texts(3, 1, 2 * MIB), b"end"]
    original = workflow.submit(written, record=True)
    original.result(timeout=30)
    fork = original.fork("inner")
    fork.result(timeout=30)
    original.delete()
    assert [note.text for note in fork.result().get_outputs()[0]] == written
    fleet.audit()
    fork.delete()
    eventually(lambda: not fleet.redis.client.keys(Keys("")("value", "*")))


def test_many_messages_with_one_list_travel_as_a_bundle(workers):
    notes = GrowingList(map(Note, texts(4, 5)))
    assert bundling.submit(notes).result(timeout=30).get_outputs() == [notes] * 100


def test_a_list_that_was_changed_in_the_middle_is_read_as_it_was_at_each_time(workers):
    first = GrowingList(map(Note, texts(5, 9)))
    second = GrowingList([*first[:4], Note(b"other"), *first[5:]])
    runs = [echoing.submit(notes) for notes in (first, second)]
    assert [run.result(timeout=30).get_outputs() for run in runs] == [[first], [second]]
