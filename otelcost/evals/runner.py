"""Run one target's attempts: side by side, within the wallet, and stopping cleanly."""

import dataclasses
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from otelcost.evals.attempt import Attempt, Score
from otelcost.evals.budget import SuiteWallet
from otelcost.evals.errors import AttemptError
from otelcost.evals.interrupts import INTERRUPTED, Interrupts
from otelcost.evals.runtime import Runtime
from otelcost.evals.scorers.base import Scorer
from otelcost.evals.spend import TARGET
from otelcost.evals.targets.base import Target

_POLL_SECONDS = 0.1
_LAST_SPANS_SECONDS = 2  # for a killed command's attempt to hand in the spans that did arrive


@dataclasses.dataclass
class Runner:
    target: Target
    scorers: Mapping[str, Sequence[Scorer]]  # by the case's id
    runtime: Runtime
    wallet: SuiteWallet | None = None
    concurrency: int = 1
    early_exit: bool = False
    interrupts: Interrupts = dataclasses.field(default_factory=Interrupts)
    tell: Callable[[str], None] = lambda message: None
    on_settled: Callable[[], None] = lambda: None
    _passed: set[str] = dataclasses.field(default_factory=set)  # kept only under early exit

    def run(self, attempts: list[Attempt]) -> str | None:
        """Fill in the attempts. Gives the reason if the run halted."""
        for attempt in attempts:
            if attempt.is_carried:
                self._settle(attempt)
        order = [at for at, attempt in enumerate(attempts) if not attempt.is_carried]
        if self.early_exit:  # every first trial before any second, so that few are started in vain
            order.sort(key=lambda at: attempts[at].trial)
        waiting = deque(order)
        self._dispatch(attempts, waiting)
        for attempt in (attempts[at] for at in waiting):
            attempt.status = "cancelled" if attempt.case.id in self._passed else "not-dispatched"
        is_short = any(attempt.status in ("not-dispatched", "error") for attempt in attempts)
        halt = INTERRUPTED if self.interrupts.count and is_short else None
        if self.wallet:
            self.wallet.close()
            halt = halt or self.wallet.halt
        return halt

    def _dispatch(self, attempts: list[Attempt], waiting: deque[int]) -> None:
        waits = self.target.waits or any(scorer.waits for each in self.scorers.values() for scorer in each)
        finished: queue.SimpleQueue[int] = queue.SimpleQueue()
        running: set[int] = set()
        deadline = None

        def work(at: int) -> None:
            self._make(attempts[at])
            finished.put(at)

        while True:
            while waiting and attempts[waiting[0]].case.id in self._passed:
                attempts[waiting.popleft()].status = "cancelled"
                self.on_settled()
            if waiting and finished.empty() and self._may_start([attempts[at] for at in running]):
                running.add(at := waiting.popleft())
                if waits:  # daemon threads, unlike a pool's, let a second Ctrl-C end the process
                    threading.Thread(target=work, args=(at,), daemon=True).start()
                    continue
                work(at)
            if not running or (deadline and time.monotonic() > deadline):
                break
            try:
                running.remove(at := finished.get(timeout=_POLL_SECONDS))
                self._settle(attempts[at])
            except queue.Empty:
                pass
            if self.interrupts.count and running and not self.runtime.stopping.is_set():
                self.runtime.stopping.set()
                if self.interrupts.count == 1:  # else none will finish, and after a hang-up nobody is reading
                    self.tell(f"interrupted: finishing {len(running)} in flight; Ctrl-C again to stop at once")
            if self.interrupts.count > 1:
                self.runtime.processes.kill()
                deadline = deadline or time.monotonic() + _LAST_SPANS_SECONDS
        for at in running:  # a copy, as its thread goes on
            attempts[at] = dataclasses.replace(
                attempts[at], status="error", error=INTERRUPTED, scores=[], charges=[*attempts[at].charges]
            )
            attempts[at].untraced = "cut_short"
            self._settle(attempts[at])

    def _may_start(self, in_flight: list[Attempt]) -> bool:
        if self.interrupts.count or len(in_flight) >= self.concurrency:
            return False
        # Asking for a refusal is what halts the wallet, so it waits until there would be room.
        return not self.wallet or (self.wallet.can_add_to(in_flight) and not self.wallet.refusal())

    def _make(self, attempt: Attempt) -> None:
        name = ""
        try:
            with attempt.turn(TARGET):
                attempt.answer = answer = self.target.answer(attempt)
            for payer, scorer in enumerate(self.scorers[attempt.case.id], 1):
                if attempt.case.id in self._passed:
                    break
                name = f"{scorer.type}: "
                if self.interrupts.count > 1:
                    raise AttemptError(INTERRUPTED)
                try:
                    with attempt.turn(payer):
                        attempt.scores.append(scorer.score(answer, attempt))
                except AttemptError as error:
                    attempt.error = attempt.error or f"{name}{error}"
                    attempt.scores.append(Score(scorer=scorer.type, score=0, passed=False, reason=str(error)))
        except AttemptError as error:
            attempt.error = f"{name}{error}"
        except Exception as error:  # whatever broke, the attempts that were paid for must reach the report
            attempt.error = f"{name}{type(error).__name__}: {error}"
        passed = all(score.passed for score in attempt.scores)
        attempt.status = "error" if attempt.error else "passed" if passed else "failed"

    def _settle(self, attempt: Attempt) -> None:
        if attempt.case.id in self._passed:
            attempt.status, attempt.scores, attempt.error = "cancelled", [], None
        elif self.early_exit and attempt.status == "passed":
            self._passed.add(attempt.case.id)
        if self.wallet:
            self.wallet.settle(attempt)
        self.on_settled()
