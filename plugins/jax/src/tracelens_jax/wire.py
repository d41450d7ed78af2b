"""The fields of many small protobuf messages, as columns.

`protobuf` makes a Python object of each message, and a profile has tens of millions of stats. Here each round reads
the next field of all messages at once.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

MAX_FIELDS = 1000
"""Of one message. An event has about twenty."""
_LONGEST_VARINT = 10
_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5
_IS_UNKNOWN = np.isin(range(8), [_VARINT, _FIXED_64, _DELIMITED, _FIXED_32], invert=True)


class Messages(NamedTuple):
    """Where each lies in a buffer."""

    data: NDArray[np.uint8]
    starts: Integers
    ends: Integers

    @classmethod
    def of(cls, serialized: Sequence[bytes]) -> Self:
        lengths = np.fromiter(map(len, serialized), np.int64, len(serialized))
        padded = b"".join([*serialized, bytes(2 * _LONGEST_VARINT)])  # a cut field is read past the end
        ends = lengths.cumsum()
        return cls(np.frombuffer(padded, np.uint8), ends - lengths, ends)

    def take(self, rows: NDArray[np.intp]) -> "Messages":
        return Messages(self.data, self.starts[rows], self.ends[rows])

    def contents(self) -> list[bytes]:
        whole = self.data.tobytes()
        return [whole[start:end] for start, end in zip(self.starts.tolist(), self.ends.tolist(), strict=True)]


class _Round(NamedTuple):
    """One field each of some messages."""

    rows: NDArray[np.intp]
    tags: Integers
    values: Integers
    ends: Integers


class Fields:
    """Raises ValueError if a message is damaged."""

    def __init__(self, messages: Messages) -> None:
        self._messages = messages
        rows = np.flatnonzero(messages.starts < messages.ends)
        at = messages.starts[rows]
        self._rounds: list[_Round] = []
        while rows.size:
            tags, at = _varints(messages.data, at)
            values, at = _values(messages.data, at, tags & 7)
            self._rounds.append(_Round(rows, tags, values, at))
            left = messages.ends[rows] - at
            if left.min() < 0 or len(self._rounds) > MAX_FIELDS:
                raise ValueError("a message runs into the next, or has too many fields")
            if not left.all():
                rows, at = rows[left > 0], at[left > 0]

    def integers(self, number: int) -> tuple[NDArray[np.intp], Integers]:
        """The messages that have the field, and its values."""
        found = self._with_tag(number << 3 | _VARINT)
        return found.rows, found.values

    def integer_or_zero(self, number: int) -> Integers:
        """For every message."""
        rows, values = self.integers(number)
        filled = np.zeros(len(self._messages.starts), np.int64)
        filled[rows] = values
        return filled

    def delimited(self, number: int) -> tuple[NDArray[np.intp], Messages]:
        """The same as `integers` for a field of texts or of messages, which one message may have many times."""
        found = self._with_tag(number << 3 | _DELIMITED)
        return found.rows, Messages(self._messages.data, found.ends - found.values, found.ends)

    def _with_tag(self, tag: int) -> _Round:
        """Messages are mostly alike, so a round usually has a tag in all its rows or in none."""
        parts = [[np.zeros(0, np.int64)] * len(_Round._fields)]
        for own in self._rounds:
            if (has_tag := own.tags == tag).any():
                parts.append(list(own) if has_tag.all() else [column[has_tag] for column in own])
        return _Round(*map(np.concatenate, zip(*parts, strict=True)))


def _values(data: NDArray[np.uint8], at: Integers, wire_types: Integers) -> tuple[Integers, Integers]:
    """Each field's integer or length, and where it ends."""
    values, ends = _varints(data, at)
    if not wire_types.any():
        return values, ends
    lengths = np.where(wire_types == _DELIMITED, values, 0)
    if not 0 <= lengths.min() <= lengths.max() <= len(data) or _IS_UNKNOWN[wire_types].any():
        raise ValueError("a length or a type that no field has")
    ends += lengths
    for wire_type, size in ((_FIXED_64, 8), (_FIXED_32, 4)):
        np.add(at, size, out=ends, where=wire_types == wire_type)
    return values, ends


def _varints(data: NDArray[np.uint8], at: Integers) -> tuple[Integers, Integers]:
    """Each has seven bits in a byte, the lowest first, and goes on while the eighth is set."""
    byte = data.take(at)
    values = (byte & 127).astype(np.int64)
    ends = at + 1
    longer = np.flatnonzero(byte > 127)
    if longer.size:
        rest, ends[longer] = _rest_of_varints(data, ends[longer])
        values[longer] |= rest
    return values, ends


def _rest_of_varints(data: NDArray[np.uint8], at: Integers) -> tuple[Integers, Integers]:
    values = np.zeros(len(at), np.int64)
    goes_on = np.ones(len(at), bool)
    for shift in range(7, 7 * _LONGEST_VARINT, 7):
        byte = data.take(at) * goes_on
        values |= (byte & 127).astype(np.int64) << shift
        at += goes_on
        if not (goes_on := byte > 127).any():
            break
    return values, at
