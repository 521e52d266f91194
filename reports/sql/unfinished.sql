-- The jobs that were running or waiting just before their cluster's moment. One with no end lasts
-- for the cluster's patience after its last sighting, so that a lost end record leaves no ghost.
WITH
    indexOf({covered:Array(String)}, cluster) AS place,
    {moments:Array(Int64)}[place] AS moment_at,
    {patience:Array(Int64)}[place] AS patience_ms,
    -- As one value, they are found once, and only their allocations are read.
    (
        SELECT groupArray((cluster, vc, user, job_id, name, submitted, first_seen, state)) FROM jobs
        WHERE place > 0 AND $chosen AND toUnixTimestamp64Milli(first_seen) < moment_at
            AND toUnixTimestamp64Milli(last_seen) + if(finished IS NULL, patience_ms, 0) >= moment_at
    ) AS found
SELECT
    cluster, vc, user, job_id, name, submitted, toBool(running) AS running,
    (moment_at - greatest(toUnixTimestamp64Milli(ifNull(submitted, first_seen)), released_at)) / 1000 AS waiting_seconds
FROM (
    SELECT
        (arrayJoin(found) AS job).1 AS cluster, job.2 AS vc, job.3 AS user, job.4 AS job_id, job.5 AS name,
        job.6 AS submitted, job.7 AS first_seen, job.8 AS state
) AS open
LEFT JOIN (
    WITH toUnixTimestamp64Milli(started) AS start_at, toUnixTimestamp64Milli(ended) AS end_at
    SELECT
        cluster, job_id,
        countIf(start_at < moment_at AND end_at + if(state = 'running', patience_ms, 0) >= moment_at) > 0 AS running,
        countIf(start_at >= moment_at) AS later,
        maxIf(end_at, start_at < moment_at) AS released_at
    FROM allocations
    WHERE (cluster, job_id) IN (SELECT (arrayJoin(found) AS job).1, job.4)
    GROUP BY cluster, job_id
) AS held USING (cluster, job_id)
WHERE running OR later > 0 OR released_at = 0 OR state = 'waiting'
ORDER BY waiting_seconds DESC, cluster, job_id
