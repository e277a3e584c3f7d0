-- Idempotency keys. `name` is `key_name`, a hash of the caller and the key, and `purpose` is the
-- payload's fingerprint. Keys are written to `filed_keys`. Earlier releases buffered them in
-- `new_keys`, which `store/database.rs` empties when it opens the store.
CREATE TABLE new_keys (
    number  INTEGER PRIMARY KEY,
    name    BLOB NOT NULL,
    request INTEGER NOT NULL,
    purpose BLOB NOT NULL
);
CREATE TABLE filed_keys (
    name    BLOB PRIMARY KEY,
    request INTEGER NOT NULL,
    purpose BLOB NOT NULL
) WITHOUT ROWID;

INSERT INTO filed_keys SELECT key_name(caller, key), request, purpose FROM keys ORDER BY 1;
-- A process of an earlier release that is still running then refuses proposals with a key, where it
-- would otherwise miss their repeats.
DROP TABLE keys;
