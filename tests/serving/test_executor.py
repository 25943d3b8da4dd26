import time
from threading import Event

from tastemap.serving import executor
from tastemap.serving.executor import SerializingExecutor


def test_short_tasks_do_not_overlap(monkeypatch):
    monkeypatch.setattr(executor, "LOCK_TIMEOUT_SECONDS", 60)
    running = []

    def count_running(index):
        running.append(index)
        time.sleep(0.002)
        count = len(running)
        running.remove(index)
        return count

    with SerializingExecutor() as pool:
        assert list(pool.map(count_running, range(20))) == [1] * 20


def test_a_slow_task_blocks_no_other():
    started = Event()
    released = Event()

    def block_until_released():
        started.set()
        return released.wait(30)

    with SerializingExecutor() as pool:
        slow_task = pool.submit(block_until_released)
        assert started.wait(30)
        pool.submit(released.set)
        assert slow_task.result()
