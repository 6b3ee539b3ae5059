"""Carry out a plan, and tell whoever listens what it cost."""

import uuid
from collections.abc import Callable

from otelcost.core.errors import OtelcostError
from otelcost.evals.budget import SuiteWallet
from otelcost.evals.interrupts import Interrupts
from otelcost.evals.plan import Plan
from otelcost.evals.reports.build import ArmResult, arm_result, build_eval_report
from otelcost.evals.reports.model import EvalReport
from otelcost.evals.runner import Runner
from otelcost.instrumentation.run_events import RunCosted, publish
from otelcost.instrumentation.trace_file import TraceFile


def evaluate(
    plan: Plan, tell: Callable[[str], None] = lambda message: None, on_settled: Callable[[], None] = lambda: None
) -> EvalReport:
    """`tell` is given warnings as they arise."""
    options, runtime = plan.options, plan.runtime
    plan.check_keys()
    if models := plan.without_rate():
        halts = plan.limit and not options.allow_unpriced
        outcome = "the run halts at its first call" if halts else "its calls are unpriced"
        tell(f"warning: no rate for {', '.join(models)}: unless the provider reports a cost, {outcome}")
    _prepare_files(plan)
    for arm in plan.arms:
        arm.target.prepare((attempt.case for attempt in arm.attempts if not attempt.is_carried), plan.rates.teachings)

    interrupts = Interrupts()
    results = []
    with interrupts.caught():
        for arm in plan.arms:
            wallet = plan.limit and SuiteWallet(plan.limit, arm.reads_traces)
            concurrency, scorers = plan.suite.run.concurrency, plan.scorers
            runner = Runner(
                arm.target, scorers, runtime, wallet, concurrency, options.early_exit, interrupts, tell, on_settled
            )
            arm.halt = runner.run(arm.attempts)
            results.append(result := arm_result(plan, arm))
            _publish(plan, result)
        if runtime.trace_file:
            runtime.trace_file.flush()
        return build_eval_report(plan, results)


def _prepare_files(plan: Plan) -> None:
    if plan.options.trace_output:
        plan.runtime.trace_file = TraceFile(plan.options.trace_output)
    folder = plan.runtime.recordings.folder
    if plan.options.cache in ("auto", "live"):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OtelcostError(f"cannot keep recordings in {folder}: {error.strerror}") from None


def _publish(plan: Plan, result: ArmResult) -> None:
    target, dataset = result.target, plan.runtime.dataset
    event = RunCosted(
        run_id=uuid.uuid4().hex,
        dataset=dataset,
        cost_center=plan.config.cost_center_of(dataset),
        status="halted" if target.halted else "finished",
        halted=bool(target.halted),
        rows=target.total - target.not_dispatched,
        executions=sum(each.status in ("passed", "failed", "error") for each in result.attempts),
        cost=result.report.cost,
        roles=result.report.groups,
        budget=target.budget,
    )
    publish(event, plan.config.webhook)
