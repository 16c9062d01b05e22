"""The workers that run a command's trials."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pipelines.core.kernels import get_thread_count
from studies.store import Store
from tuner.workers import WorkerTask, run_workers


@dataclass(frozen=True)
class WorkerPool:
    store: Store = field(repr=False)
    job_count: int | None = 1
    scheduler: str | None = None

    def run(self, task: WorkerTask, choose_job_count: Callable[[], int] = lambda: 1) -> None:
        """Run `task` on every worker. Local processes divide the threads. `choose_job_count` gives the default."""
        job_count = self.job_count or choose_job_count()
        environment = {"MILLITUNE_THREADS": str(max(1, get_thread_count() // job_count))}
        run_workers(task, job_count, self.scheduler, environment, self.store.url)
