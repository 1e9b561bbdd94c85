import contextvars
import itertools
import time

import pytest

from randla_ssl.preprocessing.threads import map_in_threads, run_in_threads, split_range


def test_results_keep_their_order_and_items_are_consumed_lazily():
    def square_after_delay(value):
        time.sleep(0.002 * (value % 2 == 0))
        return value**2

    results = map_in_threads(square_after_delay, itertools.count())
    assert list(itertools.islice(results, 10)) == [value**2 for value in range(10)]


def test_calls_see_the_callers_context_variables():
    variable = contextvars.ContextVar("variable", default="default")
    with variable.set("caller"):
        assert list(map_in_threads(lambda _: variable.get(), range(3))) == ["caller"] * 3


def test_error_in_a_call_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        run_in_threads(lambda value: 1 / value, [1, 0, 2])


@pytest.mark.parametrize("count", [0, 1, 4, 9])
def test_slices_partition_the_range(count):
    assert [index for rows in split_range(count, 4) for index in range(rows.start, rows.stop)] == list(range(count))
