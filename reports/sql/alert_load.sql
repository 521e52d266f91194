-- Closed minutes in which a VC held more than the threshold of any of its quotas.
SELECT
    cluster, vc, toInt64(time) * 1000 AS start_at, start_at + 60000 AS end_at,
    toInt64(any(closed_until)) * 1000 AS through_at,
    60 * greatest(
        ifNull(any(gpu_hours) / nullIf(sum(gpus), 0), 0),
        ifNull(any(cpu_hours) / nullIf(sum(cpus), 0), 0),
        ifNull(any(memory_gib_hours) / nullIf(sum(memory_gib), 0), 0)
    ) AS share
FROM (SELECT * FROM vc_usage_minute WHERE closed AND $in_span) AS minutes
JOIN (SELECT * FROM quotas WHERE toUnixTimestamp64Milli(ended) > {start_at:Int64}) AS limits USING (cluster, vc)
JOIN (
    SELECT cluster, max(time) + 60 AS closed_until FROM cluster_peaks_minute WHERE closed AND $in_span GROUP BY cluster
) AS latest USING cluster
WHERE started <= time AND time < ended
GROUP BY cluster, vc, time
HAVING round(share * 100, 6) > {percent:Float64}
