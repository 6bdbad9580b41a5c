import os
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import pytest
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from vitcore import parallel
from vitcore.parallel import call_parallel, count_cores, limit_blas, map_parallel, set_core_count


@pytest.fixture(autouse=True)
def use_two_cores():
    parallel._get_blas.cache_clear()  # another test may have loaded SciPy's BLAS since
    with threadpool_limits(2, user_api="blas"):  # a parallel test run starts from 1
        yield


def get_blas_thread_counts():
    libraries = ThreadpoolController().select(user_api="blas").info()
    return {library["num_threads"] for library in libraries}


def test_map_parallel_infinite_input_preserves_order_and_blas_threads():
    initial_threadpool_info = threadpool_info()
    squares = list(islice(map_parallel(lambda number: number * number, count()), 50))
    assert squares == [number * number for number in range(50)]
    assert initial_threadpool_info and threadpool_info() == initial_threadpool_info


def test_count_cores_in_worker_returns_one():
    assert list(map_parallel(lambda _: count_cores(), range(3))) == [1, 1, 1]
    assert call_parallel(count_cores, count_cores) == [1, 1] and count_cores() == 2


def test_limit_blas_overlapping_holders_restore_after_last():
    first_limit, second_limit = limit_blas(), limit_blas()
    first_limit.__enter__()
    with second_limit:
        first_limit.__exit__(None, None, None)
        assert get_blas_thread_counts() == {1} and count_cores() == 2
    assert get_blas_thread_counts() == {2}


def test_set_core_count_during_limit_applies_after_it():
    with limit_blas():
        set_core_count(3)
        assert get_blas_thread_counts() == {1} and count_cores() == 3
    assert get_blas_thread_counts() == {3}


def test_limit_blas_on_other_threads_sets_and_restores_blas_threads():
    set_core_count(2)
    limit = limit_blas()
    with ThreadPoolExecutor(1) as executor:
        executor.submit(limit.__enter__).result()
        assert get_blas_thread_counts() == {1}
        limit.__exit__(None, None, None)
        assert get_blas_thread_counts() == {2}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_limit_blas_forked_child_restores_blas_threads():
    with limit_blas():
        if not (child_pid := os.fork()):
            is_restored = False
            try:
                is_restored = call_parallel(int, int) == [0, 0] and get_blas_thread_counts() == {2}
            finally:
                os._exit(not is_restored)
    assert os.waitpid(child_pid, 0)[1] == 0
