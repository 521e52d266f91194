-- The part of each failed allocation that lies in the span, in proportion to time:
-- each VC's total, and the costliest jobs.
WITH
    toUnixTimestamp64Milli(started) AS from_at,
    toUnixTimestamp64Milli(ended) AS until_at,
    (least(until_at, {end_at:Int64}) - greatest(from_at, {start_at:Int64})) / (until_at - from_at) AS part
SELECT
    toBool(grouping(job_id)) AS is_total, cluster, vc, user, job_id,
    toInt64(uniqExact(allocation_id)) AS attempts,
    sum(gpu_hours * part) AS gpu_hours_failed,
    sum(cpu_hours * part) AS cpu_hours_failed
FROM allocations
WHERE state = 'failed' AND from_at < until_at AND from_at < {end_at:Int64} AND until_at > {start_at:Int64}
    AND $chosen
GROUP BY GROUPING SETS ((cluster, vc), (cluster, vc, user, job_id))
ORDER BY if({by_gpu:Bool}, gpu_hours_failed, cpu_hours_failed) DESC, cluster, job_id
LIMIT {most:UInt64} BY if(is_total, cityHash64(cluster, vc), 0)
