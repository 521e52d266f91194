-- A closed month is one row, so it is stored whole or not at all. If two race, the earlier stands.
CREATE TABLE IF NOT EXISTS statements (
    month String,
    closed_at Int64,
    body String CODEC(ZSTD)
) ENGINE = ReplacingMergeTree
ORDER BY (month, closed_at)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

-- What has been sent, and to whom. For a series of summaries, the item '' says when the recipient joined.
CREATE TABLE IF NOT EXISTS deliveries (
    series LowCardinality(String),
    recipient LowCardinality(String),
    item String,
    sent_at Int64
) ENGINE = ReplacingMergeTree
ORDER BY (series, recipient, item)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

CREATE TABLE IF NOT EXISTS alerts (
    id String,
    kind LowCardinality(String),
    cluster LowCardinality(String),
    vc LowCardinality(String),
    user LowCardinality(String),
    job_id String,
    source LowCardinality(String),
    since Int64,
    raised_at Int64,
    text String
) ENGINE = ReplacingMergeTree
ORDER BY id
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;
