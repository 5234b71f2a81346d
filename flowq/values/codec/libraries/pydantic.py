"""pydantic's small value types. Models, secrets and URLs can be subclassed, so are in `kinds`."""

from pydantic.networks import NameEmail
from pydantic.types import ByteSize

from flowq.values.codec.format import Kind
from flowq.values.codec.libraries import carried

KINDS: dict[type, Kind] = {
    ByteSize: carried("pydantic.ByteSize", lambda v: [int(v)], lambda p: ByteSize(*p)),
    NameEmail: carried("pydantic.NameEmail", lambda v: [v.name, v.email], lambda p: NameEmail(*p)),
}
