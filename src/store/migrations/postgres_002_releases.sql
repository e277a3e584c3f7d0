CREATE TABLE release_log (
    "only" bigint PRIMARY KEY CHECK ("only" = 1),
    length bigint NOT NULL,
    tags   bytea NOT NULL
);
