"""A conversation that release 0.1.0 stored goes on. These are its bytes, so never change them."""

from flowq import GrowingList
from flowq.agents import Message
from flowq.agents.conversation import extended
from flowq.values.codec import decode, encode

STORED = (
    b"\x91\x97\xc7bA\x92\x95\xa5class\xb5flowq.agents.messages\xa7Message\xc2\xc0\x96\xa4role"
    b"\xa4text\xaatool_calls\xactool_call_id\xabauthor_name\xaamessage_id\xa4user\xa2Hi"
    b"\x91\xc7\x00\x03\xc0\xc0\xa3k:0"
)


def test_an_old_conversation_loads_and_is_stored_once_from_its_next_turn():
    after = decode(encode(extended(decode(STORED), [Message("user", "Again")], "next")))
    assert type(after) is GrowingList
    assert [(it.text, it.message_id) for it in after] == [("Hi", "k:0"), ("Again", "next:1")]
