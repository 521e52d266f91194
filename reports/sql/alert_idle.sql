-- Running jobs, with the closed quarter hours that have been idle since their last busy one.
SELECT
    cluster, job_id, name, vc, user,
    greatest(arrayMin(quiet) * 1000, toUnixTimestamp64Milli(assumeNotNull(started))) AS since,
    arrayMax(quiet) * 1000 + 900000 AS through_at,
    toInt64(length(quiet)) * 900000 AS sampled_ms,
    toBool(busy > 0) AS is_whole
FROM (
    SELECT
        cluster, job_id,
        maxIf(second, NOT idle) AS busy,
        arrayFilter(at -> at > busy, groupArray(second)) AS quiet
    FROM (
        SELECT
            cluster, job_id, toInt64(time) AS second,
            sum(gpu_hours_idle) >= 0.95 * sum(gpu_hours_covered) AS idle
        FROM allocation_usage
        WHERE closed AND gpu_hours_covered > 0 AND $in_span
        GROUP BY cluster, job_id, time
    )
    GROUP BY cluster, job_id
    HAVING notEmpty(quiet)
) AS sampled
JOIN (SELECT cluster, job_id, name, vc, user, started FROM jobs WHERE state = 'running') AS running
    USING (cluster, job_id)
