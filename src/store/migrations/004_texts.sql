-- Resource texts that reviews show, by their SHA-256. Requests on one resource share a row.
CREATE TABLE texts (
    digest BLOB PRIMARY KEY,
    body   TEXT NOT NULL
);

-- The texts that each request needs. A row of `texts` is deleted with its last reference.
CREATE TABLE text_references (
    digest  BLOB NOT NULL,
    request INTEGER NOT NULL,
    PRIMARY KEY (digest, request)
) WITHOUT ROWID;
