-- The time that one source's events bear on, to the hour: its samples, and all records of its jobs.
SELECT DISTINCT intDiv(first_at, 3600000) * 3600000 AS start_at, (intDiv(last_at, 3600000) + 1) * 3600000 AS end_at
FROM (
    SELECT first_at, last_at FROM job_events
    WHERE cluster = {cluster:String}
        AND cityHash64(job_id) IN (  -- a set of millions of ids is far larger, and a false match does no harm
            SELECT cityHash64(job_id) FROM job_events WHERE cluster = {cluster:String} AND source = {source:String}
        )
    UNION ALL
    SELECT start_at, end_at FROM samples WHERE cluster = {cluster:String} AND source = {source:String}
)
