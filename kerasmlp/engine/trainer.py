"""Rounds of networks that train side by side, an epoch at a time, until they finish or a signal comes."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import numpy as np

from kerasmlp.engine.cluster import Cluster
from kerasmlp.engine.feed import Feed
from kerasmlp.engine.learner import Learner
from kerasmlp.engine.observers import Observer
from kerasmlp.engine.plan import Job, Plan
from kerasmlp.errors import Interrupted
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.runs.checkpoints import Checkpoint, Progress, Row

Item = TypeVar("Item")
Result = TypeVar("Result")


class Trainer:
    """A fit that resumes asks for the same rounds again, and those that `checkpoint` has finished take no time."""

    def __init__(
        self, plan: Plan, cluster: Cluster, observers: Sequence[Observer], checkpoint: Checkpoint, signals: list[int]
    ) -> None:
        self.plan, self.cluster, self.observers = plan, cluster, observers
        self.checkpoint, self.signals = checkpoint, signals
        self.feed = Feed(plan, cluster.slab_bytes)
        self.learners: dict[str, Learner] = {}
        self.compile_seconds = 0.0
        # One small network cannot keep several cores busy. Replicas' collectives must stay in one order.
        self.threads = (os.cpu_count() or 1) + 1 if cluster.is_one_cpu and self.feed.is_resident else 1

    def train(self, jobs: Sequence[Job], title: str = "") -> list[Learner]:
        """Train the jobs to their end. Those of the round with no `title` make the run's history."""
        new = [job for job in jobs if job.name not in self.learners]
        self.learners |= dict(zip((job.name for job in new), self.each(self._learner, new), strict=True))
        learners = [self.learners[job.name] for job in jobs]
        active = [learner for learner in learners if not learner.is_done]
        if active:
            started = time.perf_counter()
            self.each(Learner.compile, {learner.step: learner for learner in active}.values())
            self.compile_seconds += time.perf_counter() - started
            for observer in self.observers:
                observer.on_round(
                    title, min(each.epochs for each in active), max(each.network.epochs for each in active)
                )
        while active:
            epoch = min(learner.epochs for learner in active) + 1
            self.each(lambda each: each.run_epoch(self._signal), [each for each in active if each.epochs < epoch])
            active = [learner for learner in active if not learner.is_done]
            if all(learner.epochs >= epoch for learner in active):
                self.checkpoint.number += 1
            if not title:
                self._report(learners, min((each.epochs for each in active), default=None))
            finished = not active and not title
            signal = 0 if finished else self._signal()
            for observer in self.observers:
                observer.on_pause(self._snapshot, is_last=finished or bool(signal))
            if signal:
                where = f"after epoch {self.checkpoint.epochs}" if self.checkpoint.epochs else "early in training"
                raise Interrupted(f"Stopped {where}, with a checkpoint.", signal)
        if not title and self.checkpoint.epochs < max(learner.epochs for learner in learners):
            # Every member trained in an earlier round.
            self._report(learners, None)
            for observer in self.observers:
                observer.on_pause(self._snapshot, is_last=True)
        return learners

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        items = list(items)
        if min(self.threads, len(items)) < 2:
            return list(map(function, items))
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(function, items))

    def _learner(self, job: Job) -> Learner:
        return Learner(job, self.feed, self.cluster, self.checkpoint.networks.get(job.name) or Progress())

    def _signal(self) -> int:
        """The signal that any worker has received, or 0."""
        return int(max(self.cluster.exchange(max(self.signals, default=0))))

    def _report(self, learners: Sequence[Learner], up_to: int | None) -> None:
        def leader() -> Predictor:
            # Of the leading kind's members, the first finished training while the kinds were compared.
            last = [learner for learner in learners if learner.network is learners[0].network][-1]
            return replace(self.plan.model, members=(last.member(last.weights()),))

        while self.checkpoint.epochs < (max(learner.epochs for learner in learners) if up_to is None else up_to):
            self.checkpoint.epochs += 1
            for observer in self.observers:
                observer.on_epoch(history_row(learners, self.checkpoint.epochs), leader)

    def _snapshot(self) -> Checkpoint:
        networks = {name: learner.snapshot() for name, learner in self.learners.items()}
        return replace(self.checkpoint, networks=self.checkpoint.networks | networks)


def history_row(learners: Sequence[Learner], epoch: int) -> Row:
    """The networks' mean figures. One that has stopped counts with its last epoch's, and adds no time."""
    rows = [learner.progress.history[min(epoch, learner.epochs) - 1] for learner in learners]
    means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
    return means | {"epoch": epoch, "seconds": sum(row["seconds"] for row in rows if row["epoch"] == epoch)}
