-- The history as the ledger last read it. A slice has the ids from its `first_id` up to that of the next.
create table ledger_slices (
    first_id text collate "C" primary key,
    read_at timestamptz,
    stale boolean not null default true,
    counts jsonb not null default '{}',  -- requests by outcome, and deliveries by place
    waiting bigint not null default 0,  -- deliveries that are pending or retrying
    letters bigint not null default 0,  -- unresolved dead letters
    balanced boolean not null default true,  -- each routed event has a delivery, and each dead delivery a letter
    settled boolean not null default true  -- nothing had just been ended by an operator
);
insert into ledger_slices (first_id) values ('');

alter table ledger
    -- Events up to this position, and replays before this time, have made their slices stale.
    add column event_position bigint,
    add column replays_before timestamptz,
    add column expired_before text collate "C" not null default '';  -- retention may have deleted any id below it
