from collections import Counter

import pytest

from flask_jerb.policy.shares import Shares


@pytest.mark.parametrize("slots", [1, 2, 5, 50])
def test_slots_follow_the_weights_however_they_come_free(slots):
    shares, given = Shares({"a": 5, "b": 3}), Counter()
    for _ in range(900 // slots):
        given.update(shares.divide(slots, ["a", "b", "c"]))
    assert given == pytest.approx({"a": 500, "b": 300, "c": 100}, abs=1)


def test_a_queue_saves_nothing_up_while_it_is_empty():
    shares = Shares({})
    for _ in range(100):
        shares.divide(5, ["a", "b"])
    assert shares.divide(9, ["a", "b", "c"]) == {"a": 3, "b": 3, "c": 3}
