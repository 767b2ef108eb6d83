-- The records whose `once` transaction has committed. Times are seconds since the Unix epoch.
CREATE TABLE keylane_seen (
    consumer_group text NOT NULL,
    id text NOT NULL,
    expires_at integer NOT NULL,
    PRIMARY KEY (id, consumer_group)
) WITHOUT ROWID;
CREATE INDEX keylane_seen_expiry ON keylane_seen (expires_at);
