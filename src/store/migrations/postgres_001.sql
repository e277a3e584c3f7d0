-- The tables of SQLite's schema version 4, whose migrations describe the columns. Text is stored as
-- `bytea`, since `text` refuses U+0000 and sorts by locale.

-- One row. Locking it is the store's write lock, and every commit updates it.
CREATE TABLE head (
    schema_version    bigint  NOT NULL,
    version           bigint  NOT NULL DEFAULT 0,  -- grows with each commit
    epoch             bigint  NOT NULL DEFAULT 0,  -- the version at the last restore
    documents_version bigint  NOT NULL DEFAULT 0,  -- the version at the last change of `documents`
    chain_length      bigint  NOT NULL DEFAULT 0,
    chain_head        bytea   NOT NULL DEFAULT decode(repeat('00', 32), 'hex'),
    last_request      bigint,
    -- Where the last commit was made. A difference shows a restore or a failover.
    server_id         text    NOT NULL DEFAULT '',
    table_id          bigint  NOT NULL DEFAULT 0,
    timeline          text    NOT NULL DEFAULT '',
    is_replicated     boolean NOT NULL DEFAULT false
);
INSERT INTO head (schema_version) VALUES (1);

-- What the hosts share besides requests: the published configuration, and the tokens.
CREATE TABLE documents (name text PRIMARY KEY, body bytea NOT NULL);

CREATE TABLE requests (
    id          bigint PRIMARY KEY,
    revision    bigint NOT NULL,
    status      text NOT NULL,
    caller      bytea NOT NULL,
    resource    bytea,
    place       bigint,
    turn        bigint,
    owner       bigint,
    waits_until bigint,
    likeness    bytea,
    ended       bigint,
    body        bytea NOT NULL
-- Each request is updated several times, and the sweeper scans the partial indexes.
) WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000, vacuum_index_cleanup = on);
CREATE INDEX requests_in_line ON requests (resource, place, turn) WHERE place IS NOT NULL;
CREATE INDEX requests_waiting ON requests (waits_until) WHERE waits_until IS NOT NULL;
CREATE INDEX requests_deferred ON requests (resource, id) WHERE status = 'deferred';
CREATE INDEX requests_alike ON requests (likeness, id) WHERE likeness IS NOT NULL;

CREATE TABLE contents (
    id        bigint PRIMARY KEY,
    resource  bytea NOT NULL,
    preview   bytea NOT NULL,
    arguments bytea NOT NULL,
    claims    bytea NOT NULL
);

CREATE TABLE texts (digest bytea PRIMARY KEY, body bytea NOT NULL);
CREATE TABLE text_references (digest bytea, request bigint, PRIMARY KEY (digest, request));

CREATE TABLE receipts (
    sequence bigint PRIMARY KEY,
    key      bigint NOT NULL,
    mac      bytea NOT NULL,
    reason   bytea NOT NULL,
    body     bytea NOT NULL
);

CREATE TABLE filed_keys (name bytea PRIMARY KEY, request bigint NOT NULL, purpose bytea NOT NULL);

CREATE TABLE keyless_calls (
    caller         bytea,
    payload        bytea,
    resource       bytea NOT NULL,
    request        bigint NOT NULL,
    has_waited     boolean NOT NULL,
    ended          bigint,
    is_undelivered boolean NOT NULL,
    window_start   bigint,
    PRIMARY KEY (payload, caller)
);
CREATE INDEX keyless_calls_by_request ON keyless_calls (request);
CREATE INDEX keyless_calls_by_end ON keyless_calls (ended) WHERE ended IS NOT NULL;
CREATE INDEX keyless_calls_open ON keyless_calls (caller) WHERE ended IS NULL;
CREATE INDEX keyless_calls_replayable ON keyless_calls (caller, resource) WHERE window_start IS NOT NULL;
CREATE INDEX keyless_calls_undelivered ON keyless_calls (caller) WHERE is_undelivered;

CREATE TABLE backlog (
    order_key bytea,
    caller    bytea,
    request   bigint,
    state     bigint NOT NULL,
    tenant    bytea,
    PRIMARY KEY (order_key, caller, request)
);
CREATE INDEX backlog_by_state ON backlog (order_key, state, request) WHERE state > 0;

CREATE TABLE history (person bytea, request bigint, PRIMARY KEY (person, request));

CREATE TABLE queue (
    person     bytea,
    request    bigint,
    answerable bigint NOT NULL,
    arrived    bigint NOT NULL,
    deadline   bigint NOT NULL,
    warnings   bigint NOT NULL,
    resource   bytea NOT NULL, -- not indexed, since it can exceed the size limit of an index entry
    PRIMARY KEY (person, request)
);
CREATE INDEX queue_by_request ON queue (request);
CREATE INDEX queue_by_arrival ON queue (person, answerable, arrived, deadline);

CREATE TABLE history_blocks (
    person        bytea,
    first_request bigint NOT NULL,
    last_request  bigint,
    revision      bigint NOT NULL DEFAULT 0,
    rebuild_at    bigint DEFAULT 0,
    has_content   bigint NOT NULL DEFAULT 1,
    min_created   bigint,
    max_created   bigint,
    unindexed_ids bytea,
    write_bloom   bytea,
    read_bloom    bytea,
    PRIMARY KEY (person, last_request)
);
CREATE INDEX history_blocks_due ON history_blocks (rebuild_at) WHERE rebuild_at IS NOT NULL;
CREATE INDEX history_blocks_erasable ON history_blocks (first_request, last_request) WHERE has_content = 1;

CREATE TABLE read_outputs (ended bigint, request bigint, PRIMARY KEY (ended, request));
CREATE TABLE meters (principal bytea PRIMARY KEY, body bytea NOT NULL);
CREATE TABLE goals (goal bytea PRIMARY KEY, refusals bigint NOT NULL);
CREATE TABLE leases (worker bigint PRIMARY KEY, until bigint NOT NULL);
CREATE TABLE reviewers_as_of ("only" bigint PRIMARY KEY CHECK ("only" = 1), configuration bytea NOT NULL);
CREATE TABLE key_checks (id bigint PRIMARY KEY, value bytea NOT NULL);
