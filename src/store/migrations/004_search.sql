
-- The search index of `history`. A person's blocks cover their request ids from 0, with no gap.
-- The sweeper writes them. A batch only invalidates one, by clearing its Bloom filters.
CREATE TABLE history_blocks (
    person        TEXT NOT NULL,
    first_request INTEGER NOT NULL,
    last_request  INTEGER NOT NULL,
    revision      INTEGER NOT NULL DEFAULT 0, -- incremented by each invalidation
    rebuild_at    INTEGER DEFAULT 0,          -- NULL if the block is final
    has_content   INTEGER NOT NULL DEFAULT 1, -- whether an erasure can still affect it
    min_created   INTEGER,
    max_created   INTEGER,
    unindexed_ids BLOB,
    write_bloom   BLOB,
    read_bloom    BLOB
);
CREATE UNIQUE INDEX history_blocks_by_person ON history_blocks (person, last_request);
CREATE INDEX history_blocks_due ON history_blocks (rebuild_at) WHERE rebuild_at IS NOT NULL;
CREATE INDEX history_blocks_erasable ON history_blocks (first_request, last_request)
    WHERE has_content = 1;
