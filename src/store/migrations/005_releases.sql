-- One row: the resources that writes have released most recently.
CREATE TABLE release_log (
    "only" INTEGER PRIMARY KEY CHECK ("only" = 1),
    length INTEGER NOT NULL, -- the number of releases so far
    tags   BLOB NOT NULL     -- two bytes of each recent one's resource, oldest first
);
