-- Whether the row's person is a second person of the request. Their cover does not share such a row.
ALTER TABLE queue ADD COLUMN is_assigned INTEGER NOT NULL DEFAULT 0;
-- Only the requester of an escalated request has a row that is not answerable.
UPDATE queue SET is_assigned = 1
WHERE answerable = 1 AND request IN (SELECT request FROM queue WHERE answerable = 0);
