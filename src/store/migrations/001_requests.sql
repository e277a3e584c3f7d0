-- One row for each request. `body` is the encoded request, and the other columns exist for indexing.
-- `revision` is compared on every update. `resource` is a fingerprint. `place` is a `QueueState`, and
-- `turn` orders the resource queue. `waits_until` is the deadline of a pending or deferred request.
-- `likeness` is the dedup key, which is set while an agent's duplicate would join the request.
CREATE TABLE requests (
    id          INTEGER PRIMARY KEY,
    revision    INTEGER NOT NULL,
    status      TEXT NOT NULL,
    caller      TEXT NOT NULL,
    resource    BLOB,
    place       INTEGER,
    turn        INTEGER,
    owner       INTEGER,
    waits_until INTEGER,
    likeness    BLOB,
    ended       INTEGER,
    body        BLOB NOT NULL
);
CREATE INDEX requests_in_line ON requests (resource, place, turn, owner) WHERE place IS NOT NULL;
CREATE INDEX requests_waiting ON requests (waits_until) WHERE waits_until IS NOT NULL;
CREATE INDEX requests_deferred ON requests (resource, id) WHERE status = 'deferred';
CREATE INDEX requests_alike ON requests (likeness) WHERE likeness IS NOT NULL;

-- The content of each request. It is a separate table, so that it can be erased on its own.
CREATE TABLE contents (
    id        INTEGER PRIMARY KEY,
    resource  TEXT NOT NULL,
    preview   TEXT NOT NULL, -- for lists, which then need not read large arguments
    arguments TEXT NOT NULL,
    claims    TEXT NOT NULL
);

CREATE TABLE receipts (
    sequence INTEGER PRIMARY KEY,
    key      INTEGER NOT NULL,
    mac      BLOB NOT NULL,
    reason   TEXT NOT NULL,
    body     BLOB NOT NULL
);

-- Idempotency keys. `purpose` is the fingerprint of the payload that the key was used with.
CREATE TABLE keys (
    caller  TEXT NOT NULL,
    key     TEXT NOT NULL,
    request INTEGER NOT NULL,
    purpose BLOB NOT NULL,
    PRIMARY KEY (caller, key)
) WITHOUT ROWID;

-- Agents' MCP writes that have no idempotency key, by payload. A row is deleted once its request
-- has ended and the agent has written something else to its resource.
CREATE TABLE calls (
    caller   TEXT NOT NULL,
    purpose  BLOB NOT NULL,
    resource BLOB NOT NULL,
    request  INTEGER NOT NULL,
    PRIMARY KEY (caller, purpose)
) WITHOUT ROWID;
CREATE INDEX calls_by_resource ON calls (caller, resource);

-- The requests that were made by or for a person, or assigned to them for review.
CREATE TABLE history (
    person  TEXT NOT NULL,
    request INTEGER NOT NULL,
    PRIMARY KEY (person, request)
) WITHOUT ROWID;

-- The requests in `history` that are pending, deferred or unknown.
CREATE TABLE queue (
    person     TEXT NOT NULL,
    request    INTEGER NOT NULL,
    answerable INTEGER NOT NULL,
    arrived    INTEGER NOT NULL,
    deadline   INTEGER NOT NULL,
    warnings   INTEGER NOT NULL,
    resource   TEXT NOT NULL,
    PRIMARY KEY (person, request)
) WITHOUT ROWID;
-- This also finds the rows of one request by `contents.resource`, which is erased only after them.
CREATE INDEX queue_by_resource ON queue (resource, request, deadline);
CREATE INDEX queue_by_arrival ON queue (person, answerable, arrived, deadline);

CREATE TABLE meters (principal TEXT PRIMARY KEY, body TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE goals (goal BLOB PRIMARY KEY, refusals INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE leases (worker INTEGER PRIMARY KEY, until INTEGER NOT NULL);

-- The configuration hash under which reviewers were last assigned.
CREATE TABLE reviewers_as_of (only INTEGER PRIMARY KEY CHECK (only = 1), configuration BLOB NOT NULL);
