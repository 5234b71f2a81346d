"""Values to msgpack and back: what is sent arrives equal and of the same type, or is refused.

`format` describes the format. `standard`, `records` and `libraries` take values apart and rebuild
them, `kinds` says which applies to a class, and `classes` finds a class again in another process.
"""

from flowq.values.codec.declared import check_type
from flowq.values.codec.decoder import decode
from flowq.values.codec.encoder import encode
from flowq.values.codec.fingerprint import digest
from flowq.values.codec.growing import GrowingList
from flowq.values.codec.kinds import register_type

__all__ = ["GrowingList", "check_type", "decode", "digest", "encode", "register_type"]
