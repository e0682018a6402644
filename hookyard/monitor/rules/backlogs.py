"""`backlog.growing`: work that was waiting `backlog_after` ago still waits, and the backlog has not shrunk.

A backlog that shrinks raises it too, once work has waited six times as long.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct, field

from audit.queries import symptoms
from backbone.config import ALERT_SOURCE
from backbone.config.units import Duration
from backbone.topics import backlog
from backbone.topics.backlog import Lag
from backbone.topics.control import Breaker, Control, breaker_key
from hookyard.monitor.check import Turn
from hookyard.monitor.notice import Notice, how_long, resolved
from hookyard.operations.monitoring import processes
from hookyard.operations.wording import plural

KIND = "backlog.growing"

_JITTER = 1.1
_WHILE_SHRINKING = 6
_AFTER_START = 60.0
"""All stages may have been down together, so after a start they get this long to catch up."""
_WAITING = {
    "fanout": ("accepted event is waiting for fan-out", "accepted events are waiting for fan-out"),
    "audit": ("record is waiting for the audit log", "records are waiting for the audit log"),
    "retry": ("retry is waiting in an overdue tier", "retries are waiting in an overdue tier"),
}


class Sample(Struct):
    """A partition's end offset and backlog at one time."""

    at: float
    end: int
    waiting: int
    behind: bool = False


class Cause(Struct):
    """The cause that an open alert gives, and when it was first seen to be fixed."""

    name: str
    fixed_at: float | None = None


class Memory(Struct):
    samples: dict[str, Sample] = field(default_factory=dict, name="marks")
    open: list[str] = []
    causes: dict[str, Cause] = {}


@dataclass(frozen=True)
class Queue:
    subject: str
    """A destination's name, or else the topic's."""
    lag: Lag
    delay: float = 0
    """How long its records are meant to wait."""
    state: Literal["moving", "paused", "held", "ignored"] = "moving"
    """`ignored`: another alert covers it, or it carries only alerts."""


async def check(memory: Memory, turn: Turn) -> list[Notice]:
    runtime, control, after = turn.runtime, await turn.control(), turn.config.alerts.backlog_after
    if 0 <= time.time() - runtime.started_at < min(after, _AFTER_START):
        return []
    queues = [_queue(lag, turn, control) for lag in await backlog.measure(runtime.admin, runtime.topics)]
    behind, missing = watch(memory, queues, after, turn.now), set[str]()
    if behind:
        missing = set(backlog.CONSUMERS) - {stage for it in await processes.living(runtime) for stage in it.stages}
    notices = decide(memory, behind, missing, after, turn.now)
    for notice in notices:
        if notice.lasting and (error := await symptoms.why_waiting(turn.database, notice.subject)):
            notice.message += f" Last error: {error[:500].rstrip('.')}."
    return notices


def _queue(lag: Lag, turn: Turn, control: Control) -> Queue:
    topics, destinations = turn.runtime.topics, turn.config.destinations
    if lag.stage == "retry":
        return Queue(lag.topic, lag, Duration.parse(lag.topic.removeprefix(topics.tier_prefix)))
    if lag.stage != "delivery":
        return Queue(lag.topic, lag)
    name = lag.topic.removeprefix(topics.destination_prefix)
    if name not in destinations:
        return Queue(name, lag, state="held")
    if destinations[name].sources == (ALERT_SOURCE,):
        return Queue(name, lag, state="ignored")
    if control.paused(name):
        return Queue(name, lag, state="paused")
    breaker = control.get(breaker_key(name, lag.partition), Breaker)
    return Queue(name, lag, state="ignored" if breaker and breaker.opened_at else "moving")


def watch(memory: Memory, queues: Sequence[Queue], after: float, now: float) -> dict[str, list[Queue]]:
    """Update the samples. Return the subjects that are behind, each with all its partitions."""
    samples, behind = {}, set()
    for queue in queues:
        for suffix, wait in (("", after), ("/long", after * _WHILE_SHRINKING)):
            key, allowed = f"{queue.lag.topic}/{queue.lag.partition}{suffix}", wait + queue.delay * _JITTER
            if sample := _next_sample(memory.samples.get(key), queue, allowed, now, may_shrink=not suffix):
                samples[key] = sample
                behind |= {queue.subject} if sample.behind else set()
    memory.samples = samples
    return {subject: [queue for queue in queues if queue.subject == subject] for subject in sorted(behind)}


def _next_sample(sample: Sample | None, queue: Queue, allowed: float, now: float, *, may_shrink: bool) -> Sample | None:
    lag = queue.lag
    if not lag.waiting or (queue.state == "ignored" and not (sample and sample.behind)):
        return None
    if sample is None or lag.end < sample.end:
        return Sample(now, lag.end, lag.waiting)
    if now < sample.at:  # The clock has stepped back.
        return Sample(now, sample.end, sample.waiting, sample.behind)
    if lag.first >= sample.end:
        return Sample(now, lag.end, lag.waiting, sample.behind and now - sample.at >= allowed)
    if now - sample.at < allowed:
        return sample
    return Sample(now, lag.end, lag.waiting, sample.behind or not may_shrink or lag.waiting >= sample.waiting)


def decide(
    memory: Memory, behind: dict[str, list[Queue]], missing: Collection[str], after: float, now: float
) -> list[Notice]:
    """`missing` names the stages that no process runs. An open alert is replaced when its cause has changed."""
    notices = [resolved(KIND, name, f"{name} has caught up.") for name in memory.open if name not in behind]
    memory.causes = {name: cause for name, cause in memory.causes.items() if name in behind}
    for name, queues in behind.items():
        cause, told = _cause(queues[0], missing), memory.causes.get(name)
        if told and told.name != cause and cause == "slow":
            told.fixed_at = told.fixed_at or now
            if abs(now - told.fixed_at) < max(after, _AFTER_START):
                continue  # The backlog needs time to drain, and a stage that was just started needs time to begin.
        if not told or told.name != cause:
            notices.append(_notice(name, queues, missing, after))
        memory.causes[name] = Cause(cause)
    memory.open = list(behind)
    return notices


def _cause(queue: Queue, missing: Collection[str]) -> str:
    return queue.state if queue.state in ("held", "paused") else "stopped" if queue.lag.stage in missing else "slow"


def _notice(name: str, queues: list[Queue], missing: Collection[str], after: float) -> Notice:
    stage, cause, count = queues[0].lag.stage, _cause(queues[0], missing), sum(it.lag.waiting for it in queues)
    words = _WAITING.get(stage, (f"delivery to {name} is waiting", f"deliveries to {name} are waiting"))
    message = f"{plural(count, *words)}, the oldest for more than {how_long(after)}. Nothing is lost. "
    command = "hookyard status"
    if cause == "held":
        message += "That destination is no longer configured. To send them, add a destination with that name."
    elif cause == "paused":
        message, command = message + "An operator has paused it.", f"hookyard destinations resume {name}"
    elif cause == "stopped":
        message, command = message + f"No process runs the {stage} stage.", f"hookyard run {stage}"
    elif stage == "delivery":
        message += "Events arrive faster than it takes them. Check its latency, concurrency and rate_limit."
    else:
        message += f"The {stage} stage is stuck or too slow. Check its log."
    direct = stage == "fanout" or "fanout" in missing or "delivery" in missing
    return Notice(
        KIND, name, message, command, count, details={"stage": stage, "topic": queues[0].lag.topic}, direct=direct
    )
