import fuzz
import pytest


@pytest.mark.parametrize("seed", range(24))
def test_a_gang_gives_what_its_items_give_alone(seed):
    fuzz.check(seed)


@pytest.mark.parametrize("seed", [1, 11, 16, 20])
def test_every_device_agrees_with_the_scalar_code(pool, seed):
    fuzz.check_on(pool, seed)
