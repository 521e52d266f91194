-- The time that one source's events bear on: its samples, and all records of its jobs.
WITH spans AS (
    SELECT cluster, first_at, last_at FROM job_events
    WHERE cluster = {cluster:String}
        AND cityHash64(job_id) IN (  -- a set of millions of ids is far larger, and a false match does no harm
            SELECT cityHash64(job_id) FROM job_events WHERE cluster = {cluster:String} AND source = {source:String}
        )
    UNION ALL
    SELECT cluster, start_at, end_at FROM samples WHERE cluster = {cluster:String} AND source = {source:String}
)
