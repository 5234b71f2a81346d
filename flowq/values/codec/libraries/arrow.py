"""The `Arrow` of the time library. Apache Arrow's values are in `pyarrow`."""

from arrow import Arrow

from flowq.values.codec.format import Kind
from flowq.values.codec.libraries import carried
from flowq.values.codec.standard import build_with_fold, split_datetime

KINDS: dict[type, Kind] = {
    Arrow: carried(
        "arrow.Arrow", lambda v: split_datetime(v.datetime), lambda p: build_with_fold(Arrow, p)
    ),
}
