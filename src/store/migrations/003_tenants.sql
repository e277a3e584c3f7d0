-- Writes that are open and have been pending, deferred or unknown. `state` is a `BacklogState`.
CREATE TABLE backlog (
    order_key BLOB NOT NULL,
    caller    TEXT NOT NULL,
    request   INTEGER NOT NULL,
    state     INTEGER NOT NULL,
    tenant    TEXT,
    PRIMARY KEY (order_key, caller, request)
) WITHOUT ROWID;
CREATE INDEX backlog_by_state ON backlog (order_key, state, tenant, request) WHERE state > 0;

-- An agent's latest keyless MCP write for each payload. `KeylessCall` describes the columns.
CREATE TABLE keyless_calls (
    caller         TEXT NOT NULL,
    payload        BLOB NOT NULL,
    resource       BLOB NOT NULL,
    request        INTEGER NOT NULL,
    has_waited     INTEGER NOT NULL DEFAULT 0,
    ended          INTEGER,
    is_undelivered INTEGER NOT NULL DEFAULT 0,
    window_start   INTEGER,
    PRIMARY KEY (caller, payload)
) WITHOUT ROWID;
CREATE INDEX keyless_calls_by_request ON keyless_calls (request);
CREATE INDEX keyless_calls_by_end ON keyless_calls (ended) WHERE ended IS NOT NULL;
CREATE INDEX keyless_calls_replayable ON keyless_calls (caller, resource)
    WHERE window_start IS NOT NULL;
CREATE INDEX keyless_calls_undelivered ON keyless_calls (caller) WHERE is_undelivered;

-- Version 2 did not record delivery, so an ended call counts as undelivered.
INSERT INTO keyless_calls (caller, payload, resource, request, ended, is_undelivered, window_start)
SELECT calls.caller, purpose, calls.resource, request, ended, ended IS NOT NULL, ended
FROM calls JOIN requests ON id = request;
DROP TABLE calls;

-- Reads that still hold their output.
CREATE TABLE read_outputs (
    ended   INTEGER NOT NULL,
    request INTEGER NOT NULL,
    PRIMARY KEY (ended, request)
) WITHOUT ROWID;

-- Requests up to this id have no tenant yet, which needs principals.toml; see `upgrade.rs`.
-- After that upgrade, `person` in `history` and `queue` is a `ListOwner`: a tenant and a person.
CREATE TABLE requests_without_tenant (last_id INTEGER NOT NULL);
INSERT INTO requests_without_tenant SELECT id FROM requests ORDER BY id DESC LIMIT 1;
