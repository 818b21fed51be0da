import gc
import weakref

from jobs.runtime.actors import Actor
from jobs.runtime.worker import Worker
from schemas.settings.root import Settings


class Answer:
    """Like an HTTP response, which holds megabytes and refers to itself."""


def test_what_a_task_leaves_in_a_cycle_is_freed_when_it_ends():
    def task(_):
        answer = Answer()
        answer.itself = answer
        return weakref.ref(answer)

    actor = Actor.__new__(Actor)  # its constructor would lower this process's priority for good
    actor._worker = Worker(Settings())
    gc.disable()
    try:
        left, _ = actor.run(task, 0, [])
        assert left() is None
    finally:
        gc.enable()
