-- One row for each running total and its person, tenant or resource. `body` is a `TotalHistory`.
CREATE TABLE totals (fingerprint bytea PRIMARY KEY, body bytea NOT NULL);
