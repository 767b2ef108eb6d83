-- The records whose `once` transaction has committed.
CREATE TABLE keylane_seen (
    consumer_group text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (id, consumer_group)
);
CREATE INDEX keylane_seen_expiry ON keylane_seen (expires_at);
