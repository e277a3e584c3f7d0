-- `005_outbox.sql` describes these tables.
CREATE TABLE outbox_heads (
    webhook          bytea PRIMARY KEY,
    last_number      bigint NOT NULL,
    dropped_count    bigint NOT NULL DEFAULT 0,
    unreported_count bigint NOT NULL DEFAULT 0,
    dropped_from     bigint,
    dropped_until    bigint
);

CREATE TABLE outbox (
    webhook bytea,
    number  bigint,
    created bigint NOT NULL,
    body    bytea NOT NULL,
    PRIMARY KEY (webhook, number)
);

CREATE TABLE reminders (
    request     bigint,
    webhook     bytea,
    is_expiring boolean,
    due         bigint NOT NULL,
    PRIMARY KEY (request, webhook, is_expiring)
);
CREATE INDEX reminders_by_due ON reminders (due);

CREATE TABLE outbox_lease (holder bigint PRIMARY KEY, until bigint NOT NULL);
