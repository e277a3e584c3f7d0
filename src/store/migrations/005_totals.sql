-- One row for each running total and its person, tenant or resource. `body` is a `TotalHistory`.
CREATE TABLE totals (fingerprint BLOB NOT NULL PRIMARY KEY, body BLOB NOT NULL);
