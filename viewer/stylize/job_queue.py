"""Runs stylization jobs one at a time, since all nets of one resolution share their input and output tensors."""

from collections.abc import Callable
from typing import NamedTuple

from viewer.core.frame import SceneSnapshot
from viewer.stylize.job import JobContext, StylizeJob

JobFactory = Callable[[], StylizeJob | None]  # returns None while its job cannot start


class WorkBudget(NamedTuple):
    """How much of the queue one frame may run."""

    work_fraction: float  # of a job
    max_job_count: int
    wait: bool  # block until inference has finished


class JobQueue:
    """Submitted jobs run first. Eye jobs are created only as they start, so that they use the newest head pose."""

    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._submitted: dict[object, JobFactory] = {}  # by owner, until the job is complete
        self.active_job: StylizeJob | None = None

    @property
    def has_submitted_jobs(self) -> bool:
        return bool(self._submitted)

    def submit_job(self, owner: object, create_job: JobFactory) -> None:
        self._submitted[owner] = create_job

    def cancel_jobs(self, owner: object) -> None:
        self._submitted.pop(owner, None)
        if self.active_job and self.active_job.owner is owner:
            self.active_job = None

    def abort_active_job(self) -> None:
        """A submitted job starts again from its first step."""
        self.active_job = None

    def cancel_all_jobs(self) -> None:
        self._submitted.clear()
        self.active_job = None

    def run_jobs(self, budget: WorkBudget, now: SceneSnapshot, create_eye_job: JobFactory = lambda: None) -> None:
        for _ in range(budget.max_job_count):
            if not self.active_job and self._context.stylizer.finish_inference(budget.wait):
                factories = [*self._submitted.values(), create_eye_job]
                self.active_job = next((job for create_job in factories if (job := create_job())), None)
            job = self.active_job
            output = job and job.run_steps(budget.work_fraction, budget.wait, now, self._context)
            if not (job and output):
                return
            self.cancel_jobs(job.owner)
            job.on_complete(job, output)
