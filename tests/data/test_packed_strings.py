import random

import pytest

from hornbeam.data.packed_strings import are_in_order, pack_strings, unpack_strings


@pytest.mark.parametrize("letters", ["ab\0", "aé\0z😀"])
@pytest.mark.parametrize("count", [1, 20, 3000])
def test_strings_are_ordered_by_their_signed_bytes(letters, count):
    rng = random.Random(count)
    words = [
        rng.choice(["", "a" * 40]) + "".join(rng.choices(letters, k=rng.randrange(9))) for _ in range(count)
    ]
    values = tuple(dict.fromkeys(words))
    text, offsets, order = pack_strings(values)
    assert unpack_strings(text, offsets) == values
    assert [values[code] for code in order] == sorted(
        values, key=lambda each: [b ^ 128 for b in each.encode()]
    )
    assert are_in_order(text, offsets, order)
    assert not are_in_order(text, offsets + 2**20, order)
    assert count == 1 or not are_in_order(text, offsets, order[::-1].copy())
