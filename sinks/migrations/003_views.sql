-- The query interface, which docs/views.md describes.
-- Exact totals are widened, because sum() over 64 bits wraps without a word.
-- 3.6e9 is a GPU-hour or core-hour in thousandths times milliseconds, and 3.6864e9 a GiB-hour in MiB.

-- Each UTC day that has windows, and whether its row of sums is of the quarter hours as they now stand.
-- A query picks one length for each day from here, so it counts each day once, whatever is being written.
CREATE OR REPLACE VIEW window_days AS
SELECT
    grain, cluster, toStartOfDay(time) AS day,
    sumIf(cityHash64(time, revision), length_ms = 900000) AS quarters_digest,
    has(groupArrayIf(digest, length_ms = 86400000), quarters_digest) AS summed,
    minIf(closed, length_ms = 900000) AS all_closed,
    maxIf(revision, length_ms = 86400000) AS day_revision
FROM (
    SELECT 'user' AS grain, length_ms, cluster, time, revision, closed, digest FROM user_windows FINAL
    UNION ALL
    SELECT 'vc', length_ms, cluster, time, revision, closed, digest FROM vc_windows FINAL
    UNION ALL
    SELECT 'allocation', length_ms, cluster, time, revision, closed, digest FROM allocation_windows FINAL
)
WHERE length_ms IN (900000, 86400000)
GROUP BY grain, cluster, day;

-- Defines the measures for the four usage views. Each of those reads one branch, and only its own columns.
CREATE OR REPLACE VIEW window_measures AS
SELECT
    grain, length_ms, cluster, time, closed, vc, user, gpu_model,
    gpu_peak_milli / 1000 AS gpu_peak,
    jobs_submitted, jobs_succeeded, jobs_failed, jobs_cancelled,
    gpu_held / 3.6e9 AS gpu_hours,
    if(gpu_covered + gpu_used > 0, gpu_used / 3.6e9, NULL) AS gpu_hours_used,
    gpu_covered / 3.6e9 AS gpu_hours_covered,
    if(gpu_covered > 0, gpu_idle / 3.6e9, NULL) AS gpu_hours_idle,
    cpu_held / 3.6e9 AS cpu_hours,
    if(cpu_covered + cpu_used > 0, cpu_used / 3.6e9, NULL) AS cpu_hours_used,
    cpu_covered / 3.6e9 AS cpu_hours_covered,
    if(cpu_covered > 0, cpu_idle / 3.6e9, NULL) AS cpu_hours_idle,
    memory_held / 3.6864e9 AS memory_gib_hours,
    if(memory_covered + memory_used > 0, memory_used / 3.6864e9, NULL) AS memory_gib_hours_used,
    memory_covered / 3.6864e9 AS memory_gib_hours_covered,
    if(memory_covered > 0, memory_idle / 3.6864e9, NULL) AS memory_gib_hours_idle,
    nullIf(gpu_memory_used, 0) / 3.6864e9 AS gpu_memory_gib_hours_used,
    toInt128(gpu_held) AS gpu_held_milli_ms,
    toInt128(gpu_used) AS gpu_used_milli_ms,
    toInt128(gpu_covered) AS gpu_covered_milli_ms,
    toInt128(gpu_idle) AS gpu_idle_milli_ms,
    toInt128(cpu_held) AS cpu_held_milli_ms,
    toInt128(cpu_used) AS cpu_used_milli_ms,
    toInt128(cpu_covered) AS cpu_covered_milli_ms,
    toInt128(cpu_idle) AS cpu_idle_milli_ms,
    toInt128(memory_held) AS memory_held_mib_ms,
    toInt128(memory_used) AS memory_used_mib_ms,
    toInt128(memory_covered) AS memory_covered_mib_ms,
    toInt128(memory_idle) AS memory_idle_mib_ms,
    toInt128(gpu_memory_used) AS gpu_memory_used_mib_ms
FROM (
    SELECT
        'user' AS grain, length_ms, cluster, time, closed,
        r.vc AS vc, r.user AS user, r.gpu_model AS gpu_model, toInt64(0) AS gpu_peak_milli,
        r.jobs_submitted AS jobs_submitted, r.jobs_succeeded AS jobs_succeeded,
        r.jobs_failed AS jobs_failed, r.jobs_cancelled AS jobs_cancelled,
        r.gpu_held_milli_ms AS gpu_held, r.gpu_used_milli_ms AS gpu_used,
        r.gpu_covered_milli_ms AS gpu_covered, r.gpu_idle_milli_ms AS gpu_idle,
        r.cpu_held_milli_ms AS cpu_held, r.cpu_used_milli_ms AS cpu_used,
        r.cpu_covered_milli_ms AS cpu_covered, r.cpu_idle_milli_ms AS cpu_idle,
        r.memory_held_mib_ms AS memory_held, r.memory_used_mib_ms AS memory_used,
        r.memory_covered_mib_ms AS memory_covered, r.memory_idle_mib_ms AS memory_idle,
        r.gpu_memory_used_mib_ms AS gpu_memory_used
    FROM user_windows FINAL
    ARRAY JOIN records AS r
    UNION ALL
    SELECT
        'vc', length_ms, cluster, time, closed,
        r.vc, toLowCardinality(''), toLowCardinality(''), r.gpu_peak_milli,
        r.jobs_submitted, r.jobs_succeeded, r.jobs_failed, r.jobs_cancelled,
        r.gpu_held_milli_ms, r.gpu_used_milli_ms, r.gpu_covered_milli_ms, r.gpu_idle_milli_ms,
        r.cpu_held_milli_ms, r.cpu_used_milli_ms, r.cpu_covered_milli_ms, r.cpu_idle_milli_ms,
        r.memory_held_mib_ms, r.memory_used_mib_ms, r.memory_covered_mib_ms, r.memory_idle_mib_ms,
        r.gpu_memory_used_mib_ms
    FROM vc_windows FINAL
    ARRAY JOIN records AS r
);

CREATE OR REPLACE VIEW usage AS
SELECT * EXCEPT (grain, length_ms, gpu_peak) FROM window_measures WHERE grain = 'user' AND length_ms = 900000;

CREATE OR REPLACE VIEW usage_minute AS
SELECT * EXCEPT (grain, length_ms, gpu_peak) FROM window_measures WHERE grain = 'user' AND length_ms = 60000;

CREATE OR REPLACE VIEW vc_usage AS
SELECT * EXCEPT (grain, length_ms, user, gpu_model) FROM window_measures
WHERE grain = 'vc' AND length_ms = 900000;

CREATE OR REPLACE VIEW vc_usage_minute AS
SELECT * EXCEPT (grain, length_ms, user, gpu_model) FROM window_measures
WHERE grain = 'vc' AND length_ms = 60000;

CREATE OR REPLACE VIEW cluster_peaks AS
SELECT cluster, time, closed, length(records.vc) AS vcs, cluster_gpu_peak_milli / 1000 AS gpu_peak
FROM vc_windows FINAL
WHERE length_ms = 900000;

CREATE OR REPLACE VIEW cluster_peaks_minute AS
SELECT cluster, time, closed, length(records.vc) AS vcs, cluster_gpu_peak_milli / 1000 AS gpu_peak
FROM vc_windows FINAL
WHERE length_ms = 60000;

CREATE OR REPLACE VIEW jobs AS
SELECT
    cluster, job_id, name, vc, user,
    multiIf(
        outcome IS NOT NULL, assumeNotNull(outcome),
        finished_at IS NOT NULL, 'ended',
        has(tenures.running, true), 'running',
        'waiting'
    ) AS state,
    estimated,
    fromUnixTimestamp64Milli(first_at, 'UTC') AS first_seen,
    fromUnixTimestamp64Milli(submitted_at, 'UTC') AS submitted,
    fromUnixTimestamp64Milli(scheduling_began_at, 'UTC') AS scheduling_began,
    fromUnixTimestamp64Milli(scheduled_at, 'UTC') AS scheduled,
    fromUnixTimestamp64Milli(started_at, 'UTC') AS started,
    fromUnixTimestamp64Milli(finished_at, 'UTC') AS finished,
    fromUnixTimestamp64Milli(ifNull(finished_at, observed_at), 'UTC') AS last_seen,
    -- Two clocks may have stamped the ends of a wait, so it is held at zero or more.
    if(started_at < submitted_at, 0, started_at - submitted_at) / 1000 AS wait_seconds,
    if(scheduled_at < scheduling_began_at, 0, scheduled_at - scheduling_began_at) / 1000 AS scheduling_seconds,
    toInt64(arrayUniq(tenures.allocation_id)) AS allocations,
    arraySum(held -> held / 3.6e9, tenures.gpu_held_milli_ms) AS gpu_hours,
    arraySum(held -> held / 3.6e9, tenures.cpu_held_milli_ms) AS cpu_hours,
    arraySum(held -> held / 3.6864e9, tenures.memory_held_mib_ms) AS memory_gib_hours
FROM job_states FINAL;

CREATE OR REPLACE VIEW allocations AS
SELECT
    cluster, job_id, name,
    t.allocation_id AS allocation_id, t.sample_key AS sample_key,
    t.vc AS vc, t.user AS user, t.gpu_model AS gpu_model,
    multiIf(t.running, 'running', t.allocation_outcome = '', 'ended', t.allocation_outcome) AS state,
    t.estimated AS estimated,
    fromUnixTimestamp64Milli(t.start_at, 'UTC') AS started,
    fromUnixTimestamp64Milli(t.launched_at, 'UTC') AS launched,
    fromUnixTimestamp64Milli(t.end_at, 'UTC') AS ended,
    t.gpu_milli / 1000 AS gpus,
    t.cpu_milli / 1000 AS cpus,
    t.memory_mib / 1024 AS memory_gib,
    t.gpu_held_milli_ms / 3.6e9 AS gpu_hours,
    t.cpu_held_milli_ms / 3.6e9 AS cpu_hours,
    t.memory_held_mib_ms / 3.6864e9 AS memory_gib_hours
FROM job_states FINAL
ARRAY JOIN tenures AS t;

CREATE OR REPLACE VIEW allocation_measures AS
SELECT
    length_ms, cluster, time, closed,
    r.job_id AS job_id, r.sample_key AS sample_key, r.vc AS vc, r.user AS user, r.gpu_model AS gpu_model,
    r.gpu_used_milli_ms / 3.6e9 AS gpu_hours_used,
    r.gpu_covered_milli_ms / 3.6e9 AS gpu_hours_covered,
    r.gpu_idle_milli_ms / 3.6e9 AS gpu_hours_idle,
    r.cpu_used_milli_ms / 3.6e9 AS cpu_hours_used,
    r.cpu_covered_milli_ms / 3.6e9 AS cpu_hours_covered,
    r.cpu_idle_milli_ms / 3.6e9 AS cpu_hours_idle,
    r.memory_used_mib_ms / 3.6864e9 AS memory_gib_hours_used,
    r.memory_covered_mib_ms / 3.6864e9 AS memory_gib_hours_covered,
    r.memory_idle_mib_ms / 3.6864e9 AS memory_gib_hours_idle,
    r.gpu_memory_used_mib_ms / 3.6864e9 AS gpu_memory_gib_hours_used
FROM allocation_windows FINAL
ARRAY JOIN records AS r;

CREATE OR REPLACE VIEW allocation_usage AS
SELECT * EXCEPT length_ms FROM allocation_measures WHERE length_ms = 900000;

-- As in the kernel, a sample ends where the next of its series starts, and of those that start together
-- the longest counts, then the highest. Repeats are thereby cut to nothing, so this needs no FINAL.
-- It groups into arrays because a filter reaches the table through GROUP BY, but not through a window function.
CREATE OR REPLACE VIEW task_samples AS
SELECT
    cluster, time, sample_key, task, device, phase AS lifecycle,
    indexOf(
        ['main', 'prestart_sidecar', 'poststart_sidecar', 'prestart_ephemeral', 'poststart_ephemeral', 'poststop'],
        phase
    ) AS lifecycle_order,
    resource,
    fromUnixTimestamp64Milli(one.1, 'UTC') AS started,
    fromUnixTimestamp64Milli(least(one.2, next_at), 'UTC') AS ended,
    (least(one.2, next_at) - one.1) / 1000 AS seconds,
    one.3 AS used,
    one.4 AS reserved
FROM (
    SELECT
        cluster, toDateTime(intDiv(quarter_at, 1000), 'UTC') AS time, sample_key, task, device, resource,
        max(lifecycle) AS phase,
        arraySort(groupArray((start_at, end_at, assumeNotNull(used), reserved))) AS series
    FROM samples
    ARRAY JOIN
        ['gpu', 'cpu', 'memory', 'gpu_memory'] AS resource,
        [gpu_used_milli / 1000, cpu_used_milli / 1000, memory_used_mib / 1024, gpu_memory_used_mib / 1024] AS used,
        [gpu_reserved_milli / 1000, cpu_reserved_milli / 1000, memory_reserved_mib / 1024, 0] AS reserved
    WHERE used IS NOT NULL AND (cluster, source) NOT IN (SELECT cluster, source FROM revocations)
    GROUP BY cluster, time, sample_key, task, device, resource
)
ARRAY JOIN series AS one, arrayPushBack(arrayPopFront(series.1), series[-1].2) AS next_at
WHERE seconds > 0;

-- From a VC's first quota in the settings, only the settings count. One deleted there has no amounts.
CREATE OR REPLACE VIEW capacity AS
SELECT
    cluster, kind, vc, gpu_model,
    fromUnixTimestamp64Milli(since, 'UTC') AS started,
    fromUnixTimestamp64Milli(if(is_set, next_at, least(next_at, set_at)), 'UTC') AS ended,
    gpu_milli / 1000 AS gpus,
    cpu_milli / 1000 AS cpus,
    memory_mib / 1024 AS memory_gib
FROM (
    WITH 4102444800000 AS never_at
    SELECT
        *,
        min(if(is_set, since, never_at)) OVER (PARTITION BY cluster, kind, vc) AS set_at,
        leadInFrame(since, 1, never_at) OVER (
            PARTITION BY cluster, kind, vc, gpu_model, is_set ORDER BY since
            ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING
        ) AS next_at
    FROM (
        SELECT *, source = 'settings' AS is_set FROM capacity_events
        WHERE (cluster, source) NOT IN (SELECT cluster, source FROM revocations)
        ORDER BY observed_at DESC, gpu_milli DESC, cpu_milli DESC, memory_mib DESC
        LIMIT 1 BY cluster, kind, vc, gpu_model, since, is_set
    )
    WHERE NOT is_set OR coalesce(gpu_milli, cpu_milli, memory_mib) IS NOT NULL
)
WHERE started < ended;

CREATE OR REPLACE VIEW quotas AS
SELECT * EXCEPT kind FROM capacity WHERE kind = 'quota';

-- A source is replaced when another begins on its topic after its last mark, and is then no longer missed.
CREATE OR REPLACE VIEW collectors AS
SELECT
    cluster, source, topic,
    fromUnixTimestamp64Milli(first_at, 'UTC') AS first_mark,
    fromUnixTimestamp64Milli(last_at, 'UTC') AS last_mark,
    interval_ms / 1000 AS poll_seconds,
    fromUnixTimestamp64Milli(
        arrayFirstOrNull(at -> at > last_at, arraySort(groupArray(first_at) OVER (PARTITION BY cluster, topic))),
        'UTC'
    ) AS replaced
FROM (
    SELECT
        cluster, source, topic, min(complete_through) AS first_at, max(complete_through) AS last_at,
        assumeNotNull(argMax(poll_interval_ms, complete_through)) AS interval_ms
    FROM marks
    WHERE live AND poll_interval_ms > 0 AND (cluster, source) NOT IN (SELECT cluster, source FROM revocations)
    GROUP BY cluster, source, topic
);

-- Marks are millions, so each day's are first thinned to those beside a silence, and the day's first and last.
CREATE OR REPLACE VIEW gaps AS
SELECT *, dateDiff('millisecond', started, ended) / 1000 AS seconds
FROM (
    SELECT
        cluster, source, topic,
        fromUnixTimestamp64Milli(last_at, 'UTC') AS started,
        fromUnixTimestamp64Milli(
            leadInFrame(first_at, 1, last_at) OVER (
                PARTITION BY cluster, source, topic ORDER BY first_at ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING
            ),
            'UTC'
        ) AS ended,
        false AS ongoing,
        interval_ms / 1000 AS poll_seconds
    FROM (
        SELECT
            cluster, source, topic,
            groupArray(complete_through) AS ats,
            arraySort(ats) AS sorted,
            arrayMap(step -> step > 300000, arrayDifference(sorted)) AS resumes,
            arrayPushFront(arrayFilter((at, is) -> is, sorted, resumes), sorted[1]) AS firsts,
            arrayFilter((at, is) -> is, sorted, arrayPushBack(arrayPopFront(resumes), 1)) AS lasts,
            groupArray(assumeNotNull(poll_interval_ms)) AS intervals,
            arrayMap(at -> indexOf(ats, at), lasts) AS places,
            arrayElement(intervals, places) AS last_intervals
        FROM marks
        WHERE poll_interval_ms > 0 AND (cluster, source) NOT IN (SELECT cluster, source FROM revocations)
        GROUP BY cluster, source, topic, intDiv(complete_through, 86400000)
    )
    ARRAY JOIN firsts AS first_at, lasts AS last_at, last_intervals AS interval_ms
    UNION ALL
    SELECT cluster, source, topic, last_mark, ifNull(replaced, now64(3, 'UTC')), replaced IS NULL, poll_seconds
    FROM collectors
    UNION ALL
    -- Nobody knows whose messages Kafka deleted unread, so every cluster has the gap.
    SELECT
        cluster, '(lost in Kafka)', topic,
        fromUnixTimestamp64Milli(start_at, 'UTC'), fromUnixTimestamp64Milli(end_at, 'UTC'), false, 0
    FROM (SELECT DISTINCT topic, start_at, end_at FROM losses) AS lost
    CROSS JOIN (SELECT DISTINCT cluster FROM claims) AS known
)
WHERE seconds > greatest(300, 3 * poll_seconds) OR poll_seconds = 0;
