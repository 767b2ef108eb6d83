-- One row per partition. Each new owner raises the epoch, and every write to keylane_inbox checks it.
CREATE TABLE keylane_inbox_owners (
    consumer_group text COLLATE "C" NOT NULL,
    topic text COLLATE "C" NOT NULL,
    partition integer NOT NULL,
    epoch bigint NOT NULL DEFAULT 1,
    next_sequence bigint NOT NULL DEFAULT 0,
    -- Held rows that an operator wants tried now.
    retry_now bigint[] NOT NULL DEFAULT '{}',
    PRIMARY KEY (consumer_group, topic, partition)
);

CREATE TABLE keylane_inbox (
    consumer_group text COLLATE "C" NOT NULL,
    topic text COLLATE "C" NOT NULL,
    partition integer NOT NULL,
    -- The order in which a partition's rows run. Offsets cannot give it: truncation and recreated topics reuse them.
    sequence bigint NOT NULL,
    kafka_offset bigint NOT NULL,
    record_id text COLLATE "C" NOT NULL,
    leader_epoch integer,
    timestamp_ms bigint NOT NULL,
    is_log_append_time boolean NOT NULL,
    key bytea,
    value bytea,
    headers jsonb NOT NULL,
    size_bytes integer NOT NULL,
    status text NOT NULL DEFAULT 'received' CHECK (status IN ('received', 'done', 'failed')),
    attempts bigint NOT NULL DEFAULT 0,
    last_error text,
    received_at timestamptz NOT NULL DEFAULT now(),
    -- Null while the row is still to run, which a failed row is while its lane is held.
    finished_at timestamptz,
    expires_at timestamptz,
    PRIMARY KEY (consumer_group, topic, partition, sequence),
    UNIQUE (kafka_offset, record_id, consumer_group)
);
CREATE INDEX keylane_inbox_unfinished ON keylane_inbox (consumer_group, topic, partition, sequence)
    WHERE finished_at IS NULL;
CREATE INDEX keylane_inbox_failed ON keylane_inbox (consumer_group, topic, partition, sequence) WHERE status = 'failed';
CREATE INDEX keylane_inbox_expiry ON keylane_inbox (expires_at) WHERE expires_at IS NOT NULL;
