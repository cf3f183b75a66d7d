"""What `status` says about extraction."""

from dataclasses import dataclass

from dynamem.clock import Clock
from dynamem.concurrency import each
from dynamem.rules.responses import FactsStatus
from dynamem.storage.extraction import Task, Tasks

_SEGMENTS = 8
_OVERDUE_SECONDS = 1800


@dataclass(frozen=True)
class FactsHealth:
    tasks: Tasks
    model_id: str
    clock: Clock

    def __call__(self) -> tuple[FactsStatus, list[str]]:
        is_late, problems = self.clock.deadline(5), set()

        def read(segment: int) -> list[Task]:
            found: list[Task] = []
            for page in self.tasks.scan(segment, _SEGMENTS):
                if is_late():
                    problems.add("too many messages wait for their facts to count them all")
                    break
                found += page
            return found

        tasks = [task for some in each(read, range(_SEGMENTS)) for task in some]
        waited = max((self.clock.now() - task.noted_at for task in tasks), default=0)
        if failing := [task.problem for task in tasks if task.problem]:
            problems.add(f"facts of {len(failing)} messages are being retried: {failing[0]}")
        elif waited > _OVERDUE_SECONDS:
            problems.add(f"a message has waited {waited:.0f} seconds for its facts")
        status: FactsStatus = {
            "model": self.model_id,
            "waiting": len(tasks),
            "failing": len(failing),
        }
        return status, sorted(problems)
