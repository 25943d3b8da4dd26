"""The limit on BLAS's threads."""

from contextlib import ExitStack

from threadpoolctl import threadpool_info, threadpool_limits

from tastemap._utils.blas import limit_blas_to_one_thread


def test_thread_count_is_restored_when_the_last_context_exits():
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2), ExitStack() as first:
        first.enter_context(limit_blas_to_one_thread())
        with limit_blas_to_one_thread():
            first.close()
            assert get_thread_counts() == {1}
        assert get_thread_counts() == {2}
