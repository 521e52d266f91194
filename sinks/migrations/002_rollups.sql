-- What the kernel derives. A row is one cluster's whole window, so a higher revision replaces it
-- at one stroke, and what it leaves out is thereby retracted.

CREATE TABLE IF NOT EXISTS user_windows (
    cluster LowCardinality(String),
    length_ms Int64,
    start_at Int64,
    time DateTime('UTC') MATERIALIZED intDiv(start_at, 1000),
    revision Int64,
    closed Bool,
    digest UInt64 DEFAULT 0 CODEC(ZSTD),  -- of a day's row: the quarter hours that it sums (sinks/days.py)
    records Nested(
        vc LowCardinality(String), user LowCardinality(String), gpu_model LowCardinality(String),
        gpu_held_milli_ms Int64, gpu_used_milli_ms Int64, gpu_covered_milli_ms Int64, gpu_idle_milli_ms Int64,
        cpu_held_milli_ms Int64, cpu_used_milli_ms Int64, cpu_covered_milli_ms Int64, cpu_idle_milli_ms Int64,
        memory_held_mib_ms Int64, memory_used_mib_ms Int64, memory_covered_mib_ms Int64,
        memory_idle_mib_ms Int64, gpu_memory_used_mib_ms Int64, jobs_submitted Int64, jobs_succeeded Int64,
        jobs_failed Int64, jobs_cancelled Int64
    ) CODEC(ZSTD)
) ENGINE = ReplacingMergeTree(revision)
PARTITION BY (length_ms, if(length_ms = 60000, toYYYYMMDD(time), toYYYYMM(time)))
ORDER BY (length_ms, cluster, time)
SETTINGS index_granularity = 32, merge_max_block_size = 128,  -- each row is a whole window
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

CREATE TABLE IF NOT EXISTS vc_windows (
    cluster LowCardinality(String),
    length_ms Int64,
    start_at Int64,
    time DateTime('UTC') MATERIALIZED intDiv(start_at, 1000),
    revision Int64,
    closed Bool,
    digest UInt64 DEFAULT 0 CODEC(ZSTD),  -- of a day's row: the quarter hours that it sums (sinks/days.py)
    cluster_gpu_peak_milli Int64,
    records Nested(
        vc LowCardinality(String),
        gpu_held_milli_ms Int64, gpu_used_milli_ms Int64, gpu_covered_milli_ms Int64, gpu_idle_milli_ms Int64,
        cpu_held_milli_ms Int64, cpu_used_milli_ms Int64, cpu_covered_milli_ms Int64, cpu_idle_milli_ms Int64,
        memory_held_mib_ms Int64, memory_used_mib_ms Int64, memory_covered_mib_ms Int64,
        memory_idle_mib_ms Int64, gpu_memory_used_mib_ms Int64, jobs_submitted Int64, jobs_succeeded Int64,
        jobs_failed Int64, jobs_cancelled Int64, gpu_peak_milli Int64
    ) CODEC(ZSTD)
) ENGINE = ReplacingMergeTree(revision)
PARTITION BY (length_ms, if(length_ms = 60000, toYYYYMMDD(time), toYYYYMM(time)))
ORDER BY (length_ms, cluster, time)
SETTINGS index_granularity = 32, merge_max_block_size = 128,  -- each row is a whole window
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

-- Each allocation's sampled use in each quarter hour.
CREATE TABLE IF NOT EXISTS allocation_windows (
    cluster LowCardinality(String),
    length_ms Int64,
    start_at Int64,
    time DateTime('UTC') MATERIALIZED intDiv(start_at, 1000),
    revision Int64,
    closed Bool,
    digest UInt64 DEFAULT 0 CODEC(ZSTD),  -- of a day's row: the quarter hours that it sums (sinks/days.py)
    records Nested(
        sample_key String, job_id String,
        vc LowCardinality(String), user LowCardinality(String), gpu_model LowCardinality(String),
        gpu_used_milli_ms Int64, cpu_used_milli_ms Int64, memory_used_mib_ms Int64,
        gpu_memory_used_mib_ms Int64, gpu_covered_milli_ms Int64, gpu_idle_milli_ms Int64,
        cpu_covered_milli_ms Int64, cpu_idle_milli_ms Int64, memory_covered_mib_ms Int64,
        memory_idle_mib_ms Int64
    ) CODEC(ZSTD)
) ENGINE = ReplacingMergeTree(revision)
PARTITION BY (length_ms, if(length_ms = 60000, toYYYYMMDD(time), toYYYYMM(time)))
ORDER BY (length_ms, cluster, time)
SETTINGS index_granularity = 32, merge_max_block_size = 128,  -- each row is a whole window
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

-- Each job as its records resolve. A tenure is a stretch of one allocation under one owner.
CREATE TABLE IF NOT EXISTS job_states (
    cluster LowCardinality(String),
    job_id String CODEC(ZSTD),
    revision Int64 CODEC(ZSTD),
    revoked UInt8 DEFAULT 0,
    name String CODEC(ZSTD),
    vc LowCardinality(String),
    user LowCardinality(String),
    first_at Int64 CODEC(T64, ZSTD),
    observed_at Int64 CODEC(T64, ZSTD),
    submitted_at Nullable(Int64) CODEC(T64, ZSTD),
    scheduling_began_at Nullable(Int64) CODEC(T64, ZSTD),
    scheduled_at Nullable(Int64) CODEC(T64, ZSTD),
    started_at Nullable(Int64) CODEC(T64, ZSTD),
    finished_at Nullable(Int64) CODEC(T64, ZSTD),
    outcome LowCardinality(Nullable(String)),
    estimated Bool,
    tenures Nested(
        allocation_id String, sample_key String,
        vc LowCardinality(String), user LowCardinality(String), gpu_model LowCardinality(String),
        start_at Int64, launched_at Nullable(Int64), end_at Int64,
        running Bool, estimated Bool, allocation_outcome LowCardinality(String),
        gpu_milli Int64, cpu_milli Int64, memory_mib Int64,
        gpu_held_milli_ms Int64, cpu_held_milli_ms Int64, memory_held_mib_ms Int64
    ) CODEC(ZSTD)
) ENGINE = ReplacingMergeTree(revision, revoked)
ORDER BY (cluster, job_id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

-- For each cluster: the newest writer's epoch, and how far its windows are closed.
CREATE TABLE IF NOT EXISTS claims (
    cluster LowCardinality(String),
    epoch SimpleAggregateFunction(max, Int64),
    floor_at SimpleAggregateFunction(max, Int64)
) ENGINE = AggregatingMergeTree
ORDER BY cluster
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

-- Quarter hours whose published windows are out of date. Settling a mark replaces its row.
CREATE TABLE IF NOT EXISTS dirty (
    id Int64,
    settled Bool,
    marked DateTime64(3, 'UTC') DEFAULT now64(),
    cluster LowCardinality(String),
    quarters Array(Int64) CODEC(Delta(8), ZSTD),
    epoch Int64
) ENGINE = ReplacingMergeTree(settled)
ORDER BY id
TTL toDateTime(marked) + INTERVAL 1 DAY DELETE WHERE settled
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;
