-- A delivery that has a key waits in the outbox until the one before it has ended.
alter table outbox
    add column order_key text collate "C",
    add column order_time float8,
    add column sort_time float8,  -- order_time, or else when the event was accepted
    add column order_error text;
-- The last three terms sort by event id, with a batch's tenth item after its second.
create index outbox_in_order on outbox (destination, order_key, sort_time, left(event_id, 24), length(event_id), event_id);
alter table outbox set (autovacuum_vacuum_scale_factor = 0.02);

-- Set when the delivery leaves the outbox. From then until it ends, it holds its key.
alter table deliveries add column order_key text collate "C", add column order_time float8;
