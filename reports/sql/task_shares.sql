-- Each task's use as a share of its allocation's reservation, for the page and for Grafana.
-- A sample is spread over the buckets that it overlaps, and a bucket with no sample has no row.
-- Names begin with their rank in the lifecycle, because Grafana stacks series in order of name.
-- A later allocation may reuse the sample key, so samples must overlap this one's life.
WITH
    {bucket_ms:Int64} AS bucket_ms,
    {resource:String} AS wanted,
    (
        SELECT (
            groupArray(sample_key), min(started), max(ended),
            argMax(multiIf(wanted = 'cpu', cpus, wanted = 'memory', memory_gib, gpus), ended), max(state = 'running')
        )
        FROM allocations
        WHERE cluster = {cluster:String} AND job_id = {job_id:String} AND allocation_id = {allocation:String}
    ) AS own,
    greatest(toUnixTimestamp64Milli(own.2), {start_at:Int64}) AS begin_at,
    least(toUnixTimestamp64Milli(own.3) + if(own.5, 900000, 0), {end_at:Int64}) AS until_at
SELECT fromUnixTimestamp64Milli(at) AS "Time", name, sum(share) AS amount
FROM (
    SELECT at, name, mean / nullIf(if(own.4 > 0, own.4, sum(most) OVER (PARTITION BY at)), 0) AS share
    FROM (
        SELECT
            toInt64(arrayJoin(range(intDiv(first_at, bucket_ms) * bucket_ms, last_at, bucket_ms))) AS at,
            concat(toString(lifecycle_order), '. ', if(task = '', lifecycle, task)) AS name,
            sum(used * (least(last_at, at + bucket_ms) - greatest(first_at, at) AS overlap_ms)) / sum(overlap_ms) AS mean,
            max(reserved) AS most
        FROM (
            SELECT
                *, greatest(toUnixTimestamp64Milli(started), begin_at) AS first_at,
                least(toUnixTimestamp64Milli(ended), until_at) AS last_at
            FROM task_samples
            WHERE cluster = {cluster:String} AND has(own.1, sample_key) AND resource = wanted
                AND time >= toDateTime(intDiv(begin_at, 1000)) - INTERVAL 1 DAY
                AND time < toDateTime(intDiv(until_at, 1000) + 1) AND first_at < last_at
        )
        GROUP BY at, name, device
    )
)
GROUP BY at, name
ORDER BY at, name
