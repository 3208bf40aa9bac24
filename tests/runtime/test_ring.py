import pytest

from abreast.runtime.ring import Ring


@pytest.mark.parametrize("snug", [False, True])
def test_a_slot_serves_the_next_request_of_its_size(snug):
    for nbytes in (size + more for size in (1 << bits for bits in range(7, 28)) for more in (0, 128, size // 2)):
        ring = Ring()
        ring.give_back(slot := ring.take(nbytes, snug))
        assert slot.nbytes >= nbytes and ring.take(nbytes, snug) is slot
