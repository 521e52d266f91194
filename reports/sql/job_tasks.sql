-- Means over the time that a task was sampled, with its devices added up.
WITH attempts AS (
    SELECT
        allocation_id, sample_key, min(started) AS held_from, max(ended) AS held_until,
        nullIf(dateDiff('millisecond', held_from, held_until), 0) / 3.6e6 AS hours,
        [sum(gpu_hours), sum(cpu_hours), sum(memory_gib_hours)] AS held
    FROM allocations
    WHERE cluster = {cluster:String} AND job_id = {job_id:String}
    GROUP BY allocation_id, sample_key
)
SELECT
    allocation_id, task, lifecycle, resource,
    intervalLengthSum(toUnixTimestamp64Milli(started), toUnixTimestamp64Milli(ended)) / 1000 AS sampled_seconds,
    sum(used * seconds) / sampled_seconds AS mean_used,
    nullIf(sum(reserved * seconds), 0) / sampled_seconds AS mean_reserved,
    mean_used / mean_reserved AS own_share,
    mean_used / nullIf(any(held[indexOf(['gpu', 'cpu', 'memory'], resource)] / hours), 0) AS allocation_share
FROM (
    SELECT * FROM task_samples
    WHERE cluster = {cluster:String} AND $in_span AND sample_key IN (SELECT sample_key FROM attempts)
) AS sampled
JOIN attempts USING sample_key
WHERE ended > held_from AND started < held_until
GROUP BY held_from, allocation_id, lifecycle_order, lifecycle, task, resource
ORDER BY held_from, allocation_id, lifecycle_order, task, indexOf(['gpu', 'gpu_memory', 'cpu', 'memory'], resource)
