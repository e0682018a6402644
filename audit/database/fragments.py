"""Pieces of SQL that state a rule once, for every statement that needs it."""

from backbone.model import ids

SPENT_ATTEMPT = "outcome in ('delivered', 'retrying', 'dead')"
"""The attempts that count against a delivery's retry schedule."""

MAYBE_DEAD = "(d.status = 'dead' and d.letter_resolved is null) is true"
"""Every delivery `d` whose state is dead, and those replayed just now. It has an index by destination and id."""

EVENT_KEY = "coalesce(e.key, e.provider_event_id)"
"""The key of the event `e`. It is stored only where it differs from the provider's id."""

FIRST_POSITION = 10**15
"""Events of the first release have their time in milliseconds as their position, which is below this."""

RECORDED_BETWEEN = f"position > greatest(%(after)s, {FIRST_POSITION}) and position <= %(end)s"
"""For the monitor, to which the events of the first release are no news."""


def of_event(delivery_id: str, event_id: str) -> str:
    """True for the deliveries of one event. Both arguments are SQL expressions.

    A delivery's id is its event's id, a dot and more, and "/" sorts right after ".". So the primary key finds them, and
    no table needs an index on `event_id`. Beside it, write a condition on the status as `(…) is true`, or the planner
    may read the index of all deliveries with that status for each event.
    """
    return f"{delivery_id} > {event_id} || '.' and {delivery_id} < {event_id} || '/'"


def by_name(column: str, value: str, id_column: str, lowest: str = "''", highest: str = "'g'") -> str:
    """A condition that finds rows by their source, type or destination, roughly between two ids. Add the exact ones.

    Those three indexes hold a name's first 100 characters and an id's first seven, which change every 17 seconds.
    PostgreSQL stores equal entries once, so they are small. A plain `source = …` cannot use them, which keeps the
    planner from preferring them to the primary key.
    """
    return f"""left({column}, 100) = any(array[left({value}, 100)])
        and left({id_column}, 7) between left({lowest}, 7) and left({highest}, 7)"""


def in_name_order(column: str, id_column: str, direction: str = "asc") -> str:
    """By id, for rows found `by_name`. Only their index has this order, so it forces that index."""
    return f"left({column}, 100) {direction}, left({id_column}, 7) {direction}, {id_column} {direction}"


def has_provider_id(event: str, text: str) -> str:
    """True for the events with this id, by its index. "is true" keeps the planner from counting the match twice."""
    return f"{has_id_like(event, text)} and ({event}.provider_event_id = {text}) is true"


def has_id_like(event: str, text: str) -> str:
    """True for the events with this provider event id, whatever its leading zeros, and for a few others."""
    hashed = f"hashtext(ltrim({event}.provider_event_id, '0')) = hashtext(ltrim({text}, '0'))"
    return f"{event}.provider_event_id is not null and {hashed}"


def is_fetched(event_id: str) -> str:
    """True for an event that was fetched from its provider's API, and not pushed."""
    return f"right({event_id}, {len(ids.FETCHED)}) = '{ids.FETCHED}'"


def body_stored(event_id: str) -> str:
    """True until retention deletes the event's envelope and body. With `exists`, the planner may read all bodies."""
    return f"(select true from bodies b where b.event_id = {event_id} limit 1) is not null"


def erasure_of(name: str) -> str:
    """The erasure that lists this event or delivery, or null. While nothing is erased, it looks nothing up."""
    found = f"select x.erasure from erased x where x.id = {name} limit 1"
    return f"case when (select true from erased limit 1) then ({found}) end"


def final_states(event_id: str) -> str:
    """A query for the event's `state` at each `destination`, and whether a delivery there was `replayed`.

    The state is dead while any delivery there is, and otherwise that of the latest, as in `analytics_deliveries`.
    """
    return f"""
        select destination, (array_agg(state order by state = 'dead' desc, replay desc))[1] as state,
            bool_or(state = 'replayed') as replayed
        from (select destination, replay, state from delivery_states d where {of_event("d.id", event_id)} offset 0) as d
        group by destination
    """


def status_after(outcomes: str, status: str) -> str:
    """A delivery's status, from an array of its attempts' outcomes and its status so far.

    A success is final, and a late failure does not reopen a delivery that has ended.
    """
    return f"""case
        when 'delivered' = any({outcomes}) then 'delivered'
        when {status} not in ('pending', 'retrying') then {status}
        when 'dead' = any({outcomes}) then 'dead'
        when 'filtered' = any({outcomes}) then 'filtered'
        when 'retrying' = any({outcomes}) then 'retrying'
        else {status} end"""
