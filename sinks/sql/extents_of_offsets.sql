-- As extents_of_source, for the events at some offsets of one log.
WITH spans AS (
    SELECT cluster, first_at, last_at FROM job_events
    WHERE (cluster, job_id) IN (
        SELECT cluster, job_id FROM job_events WHERE log = {log:String} AND offset >= {first:Int64}
    )
    UNION ALL
    SELECT cluster, start_at, end_at FROM samples
    WHERE log = {log:String} AND offset >= {first:Int64} AND offset < {end:Int64}
)
