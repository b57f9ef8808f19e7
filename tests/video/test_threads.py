import pytest

from pr_support.video.threads import ahead


@pytest.mark.parametrize("threads", [1, 3])
def test_results_keep_their_order_and_only_a_few_are_made_before_they_are_wanted(threads):
    taken = []
    results = ahead(lambda x: x * x, (taken.append(x) or x for x in range(50)), threads)
    assert next(results) == 0 and len(taken) == threads + 1
    assert list(results) == [x * x for x in range(1, 50)]


def test_an_error_arrives_at_the_item_that_caused_it():
    results = ahead(lambda x: 1 / x, [1, 0, 2])
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)
