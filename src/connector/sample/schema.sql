CREATE TABLE records (
    id          TEXT PRIMARY KEY,
    version     INTEGER NOT NULL,
    facts       TEXT NOT NULL,
    title       TEXT,
    last_effect INTEGER
) WITHOUT ROWID;

-- Every execution id that was applied, or declared void. A record's effects are linked backwards
-- through `previous`, which spares each write an index entry at a random place.
CREATE TABLE executions (
    number    INTEGER PRIMARY KEY,
    id        TEXT NOT NULL UNIQUE,
    previous  INTEGER,
    arguments TEXT,
    receipt   TEXT -- null if void
);
