-- One row for each webhook that has had a notification.
CREATE TABLE outbox_heads (
    webhook          TEXT PRIMARY KEY,
    last_number      INTEGER NOT NULL,
    dropped_count    INTEGER NOT NULL DEFAULT 0,
    -- The dropped notifications that no `outbox.dropped` has counted yet, and their range of times.
    unreported_count INTEGER NOT NULL DEFAULT 0,
    dropped_from     INTEGER,
    dropped_until    INTEGER
) WITHOUT ROWID;

-- The undelivered notifications. Each webhook's are numbered consecutively, and `body` is JSON.
CREATE TABLE outbox (
    webhook TEXT NOT NULL,
    number  INTEGER NOT NULL,
    created INTEGER NOT NULL,
    body    TEXT NOT NULL,
    PRIMARY KEY (webhook, number)
) WITHOUT ROWID;

-- The timers of pending requests. Each becomes a row of `outbox` at the time `due`.
CREATE TABLE reminders (
    request     INTEGER NOT NULL,
    webhook     TEXT NOT NULL,
    is_expiring INTEGER NOT NULL,
    due         INTEGER NOT NULL,
    PRIMARY KEY (request, webhook, is_expiring)
) WITHOUT ROWID;
CREATE INDEX reminders_by_due ON reminders (due);

-- The server that delivers. It has at most one row.
CREATE TABLE outbox_lease (holder INTEGER PRIMARY KEY, until INTEGER NOT NULL);
