"""Which old events retention may delete. Each condition is about the event whose id is `old.id`.

Each look-up is a subquery with a limit, so that it stays an index probe whatever the statistics say.
"""

from audit.database.fragments import of_event

# What the ledger would report counts as unfinished: deleting it would hide the loss.
FINISHED = f"""
(select true from deliveries d where {of_event("d.id", "old.id")} and (
    d.status in ('pending', 'retrying')
    or d.status = 'dead' and (select true from dead_letters l where l.delivery_id = d.id) is null
) is true limit 1) is null
and (select true from unresolved_dead_letters l where {of_event("l.delivery_id", "old.id")} limit 1) is null
and (select true from outbox o where {of_event("o.delivery_id", "old.id")} limit 1) is null
and ((select true from deliveries d where {of_event("d.id", "old.id")} limit 1) is not null
    or (select outcome from events e where e.id = old.id) is distinct from 'routed')
"""

LONG_FINISHED = f"""{FINISHED} and (
    select true from deliveries d where {of_event("d.id", "old.id")} and d.attempted_at > to_timestamp(%(cutoff)s)
    limit 1) is null
"""
"""Nor has it had an attempt since `cutoff`."""
