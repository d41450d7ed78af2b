"""The columns of many messages, against messages that are written here a field at a time."""

import struct

import pytest
from hypothesis import given, strategies as st

from tracelens_jax.wire import MAX_FIELDS, Fields, Messages

NUMBERS = st.sampled_from([1, 2, 15, 16, 3000])
VALUES = st.integers(-(2**63), 2**63 - 1) | st.integers(0, 200) | st.binary(max_size=200) | st.floats()
MESSAGES = st.lists(st.lists(st.tuples(NUMBERS, VALUES), max_size=6), max_size=8)


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def written(number, value):
    if isinstance(value, int):
        return varint(8 * number) + varint(value)
    if isinstance(value, float):
        return varint(8 * number + 1) + struct.pack("<d", value)
    return varint(8 * number + 2) + varint(len(value)) + value


@given(MESSAGES, NUMBERS)
def test_every_value_is_found_with_its_message(messages, wanted):
    fields = Fields(Messages.of([b"".join(written(*field) for field in message) for message in messages]))

    def expected(kind):
        listed = ((row, *field) for row, message in enumerate(messages) for field in message)
        return sorted((row, value) for row, number, value in listed if number == wanted and type(value) is kind)

    rows, integers = fields.integers(wanted)
    assert sorted(zip(rows.tolist(), integers.tolist(), strict=True)) == expected(int)
    rows, texts = fields.delimited(wanted)
    assert sorted(zip(rows.tolist(), texts.contents(), strict=True)) == expected(bytes)


@pytest.mark.parametrize(
    "damaged",
    [
        written(1, 10**9)[:-1],
        written(2, b"text")[:-1],
        b"\x12" + varint(-3),
        written(1, 1) * (MAX_FIELDS + 1),
        b"\x0f\x01",
    ],
)
def test_a_damaged_message_is_refused_wherever_it_lies(damaged):
    for messages in ([damaged], [damaged, written(1, 5)]):
        with pytest.raises(ValueError, match=r"message|field"):
            Fields(Messages.of(messages))
