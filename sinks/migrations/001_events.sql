-- Raw events. Times ending in _at are milliseconds since 1970 UTC.
-- `log` and `offset` say where in Kafka a row came from; a direct import has '' and -1.

CREATE TABLE IF NOT EXISTS job_events (
    cluster LowCardinality(String),
    source LowCardinality(String),
    log LowCardinality(String),
    offset Int64 CODEC(ZSTD),
    stored DateTime('UTC') DEFAULT now() CODEC(ZSTD),
    job_id String CODEC(ZSTD),
    allocation_id String CODEC(ZSTD),
    event LowCardinality(String),
    observed_at Int64 CODEC(Delta, ZSTD),
    name String CODEC(ZSTD),
    vc LowCardinality(String),
    user LowCardinality(String),
    queue LowCardinality(String),
    namespace LowCardinality(String),
    account LowCardinality(String),
    labels Array(String) CODEC(ZSTD),
    submitted_at Nullable(Int64) CODEC(Delta(8), ZSTD),
    scheduling_began_at Nullable(Int64) CODEC(Delta(8), ZSTD),
    scheduled_at Nullable(Int64) CODEC(Delta(8), ZSTD),
    finished_at Nullable(Int64) CODEC(Delta(8), ZSTD),
    outcome LowCardinality(Nullable(String)),
    started_at Nullable(Int64) CODEC(Delta(8), ZSTD),
    launched_at Nullable(Int64) CODEC(Delta(8), ZSTD),
    ended_at Nullable(Int64) CODEC(Delta(8), ZSTD),
    allocation_outcome LowCardinality(Nullable(String)),
    estimated Bool,
    since Nullable(Int64) CODEC(Delta(8), ZSTD),
    gpu_model LowCardinality(String),
    gpu_milli Int64 CODEC(ZSTD),
    cpu_milli Int64 CODEC(ZSTD),
    memory_mib Int64 CODEC(ZSTD),
    gpu_counter_milli_ms Nullable(Int64) CODEC(ZSTD),
    cpu_counter_milli_ms Nullable(Int64) CODEC(ZSTD),
    memory_counter_mib_ms Nullable(Int64) CODEC(ZSTD),
    sample_key String CODEC(ZSTD),
    first_at Int64 CODEC(Delta, ZSTD),
    last_at Int64 CODEC(Delta, ZSTD),
    -- Sightings that differ only in when they were made share a content, and merge into the latest.
    -- Counter readings all count, so theirs includes the time.
    content UInt64 DEFAULT cityHash64(
        allocation_id, event, name, vc, user, queue, namespace, account, labels, estimated, gpu_model,
        gpu_milli, cpu_milli, memory_mib, sample_key, ifNull(outcome, ''), ifNull(allocation_outcome, ''),
        ifNull(submitted_at, -1), ifNull(scheduling_began_at, -1), ifNull(scheduled_at, -1),
        ifNull(finished_at, -1), ifNull(started_at, -1), ifNull(launched_at, -1), ifNull(ended_at, -1),
        ifNull(since, -1), ifNull(gpu_counter_milli_ms, -1), ifNull(cpu_counter_milli_ms, -1),
        ifNull(memory_counter_mib_ms, -1),
        if(isNull(coalesce(gpu_counter_milli_ms, cpu_counter_milli_ms, memory_counter_mib_ms)), 0, observed_at)
    ),
    -- Of exact repeats, the first in Kafka stays.
    version UInt128 DEFAULT bitShiftLeft(toUInt128(observed_at), 64) + toUInt128(4611686018427387904 - offset)
        CODEC(ZSTD),
    INDEX extent (first_at, last_at) TYPE minmax
) ENGINE = ReplacingMergeTree(version)
PARTITION BY toYYYYMM(toDateTime(intDiv(first_at, 1000), 'UTC'))
ORDER BY (cluster, job_id, content, source)
PRIMARY KEY (cluster, job_id)
SETTINGS index_granularity = 1024,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

-- The last days' job events from Kafka, unmerged. A stream worker that is behind the sink finds here
-- the sighting that it last saw, after a newer one has replaced it in job_events.
CREATE TABLE IF NOT EXISTS recent_job_events AS job_events
ENGINE = MergeTree
PARTITION BY toDate(stored)
ORDER BY (cluster, job_id)
PRIMARY KEY (cluster, job_id)
TTL stored + INTERVAL 3 DAY
SETTINGS ttl_only_drop_parts = 1, index_granularity = 1024,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

CREATE MATERIALIZED VIEW IF NOT EXISTS keep_recent_job_events TO recent_job_events AS
SELECT * FROM job_events WHERE log != '';

-- A sample that crosses midnight UTC is stored in parts, so that each day can expire by itself.
CREATE TABLE IF NOT EXISTS samples (
    cluster LowCardinality(String),
    source LowCardinality(String),
    log LowCardinality(String),
    offset Int64 CODEC(Delta, ZSTD),
    stored DateTime('UTC') DEFAULT now() CODEC(ZSTD),
    sample_key LowCardinality(String),
    task LowCardinality(String),
    device LowCardinality(String),
    lifecycle LowCardinality(String),
    start_at Int64 CODEC(Delta, ZSTD),
    end_at Int64 CODEC(Delta, ZSTD),
    gpu_used_milli Nullable(Int64) CODEC(T64, ZSTD),
    cpu_used_milli Nullable(Int64) CODEC(T64, ZSTD),
    memory_used_mib Nullable(Int64) CODEC(T64, ZSTD),
    gpu_memory_used_mib Nullable(Int64) CODEC(T64, ZSTD),
    gpu_reserved_milli Int64 CODEC(T64, ZSTD),
    cpu_reserved_milli Int64 CODEC(T64, ZSTD),
    memory_reserved_mib Int64 CODEC(T64, ZSTD),
    quarter_at Int64 MATERIALIZED intDiv(start_at, 900000) * 900000 CODEC(ZSTD),
    version Int64 MATERIALIZED -offset CODEC(Delta, ZSTD),
    INDEX ends end_at TYPE minmax
) ENGINE = ReplacingMergeTree(version)
PARTITION BY (cluster, intDiv(quarter_at, 86400000))
ORDER BY (
    cluster, quarter_at, sample_key, task, device, start_at, end_at, source,
    gpu_used_milli, cpu_used_milli, memory_used_mib, gpu_memory_used_mib,
    gpu_reserved_milli, cpu_reserved_milli, memory_reserved_mib
)
PRIMARY KEY (cluster, quarter_at, sample_key)
SETTINGS allow_nullable_key = 1,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

CREATE TABLE IF NOT EXISTS capacity_events (
    cluster LowCardinality(String),
    source LowCardinality(String),
    kind LowCardinality(String),
    vc LowCardinality(String),
    gpu_model LowCardinality(String),
    since Int64,
    observed_at Int64,
    gpu_milli Nullable(Int64),
    cpu_milli Nullable(Int64),
    memory_mib Nullable(Int64)
) ENGINE = ReplacingMergeTree(observed_at)
ORDER BY (cluster, kind, vc, gpu_model, since, source, gpu_milli, cpu_milli, memory_mib)
SETTINGS allow_nullable_key = 1,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

-- A row for each successful poll. Where rows are missing, a collector was blind.
CREATE TABLE IF NOT EXISTS marks (
    cluster LowCardinality(String),
    source LowCardinality(String),
    topic LowCardinality(String),
    complete_through Int64 CODEC(DoubleDelta, ZSTD),
    poll_interval_ms Nullable(Int64) CODEC(ZSTD),
    live Bool DEFAULT true  -- false for a mark that is known only from a replay
) ENGINE = ReplacingMergeTree(live)
ORDER BY (cluster, source, topic, complete_through)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

CREATE TABLE IF NOT EXISTS rejections (
    topic LowCardinality(String),
    partition Int64,
    offset Int64,
    received_at Int64,
    reason String,
    value String CODEC(ZSTD)
) ENGINE = ReplacingMergeTree
ORDER BY (received_at, topic, partition, offset, reason, cityHash64(value))
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

-- Messages that Kafka's retention deleted before the sink had read them, and when they were sent.
CREATE TABLE IF NOT EXISTS losses (
    topic LowCardinality(String),
    partition Int64,
    offset Int64,
    messages Int64,
    start_at Int64,
    end_at Int64
) ENGINE = ReplacingMergeTree
ORDER BY (topic, partition, offset, start_at)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

-- Sources that sent history, and so can be taken back.
CREATE TABLE IF NOT EXISTS imports (
    cluster LowCardinality(String),
    source String,
    imported DateTime('UTC') DEFAULT now()
) ENGINE = ReplacingMergeTree
ORDER BY (cluster, source)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

-- Sources that were taken back. Their rows stay, and count for nothing, however often they are sent.
CREATE TABLE IF NOT EXISTS revocations (
    cluster LowCardinality(String),
    source String,
    revoked DateTime('UTC') DEFAULT now()
) ENGINE = ReplacingMergeTree
ORDER BY (cluster, source)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

-- Days whose raw samples are on their way out. sinks/retention.py describes the stages.
CREATE TABLE IF NOT EXISTS expiries (
    cluster LowCardinality(String),
    day_at Int64,
    stage UInt8,
    reached_at Int64
) ENGINE = ReplacingMergeTree(stage)
ORDER BY (cluster, day_at)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

-- Every version of the attribution rules and the retention, as JSON. The highest is in force.
CREATE TABLE IF NOT EXISTS policies (
    version Int64,
    stored DateTime('UTC') DEFAULT now(),
    policy String
) ENGINE = ReplacingMergeTree
ORDER BY version
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;
