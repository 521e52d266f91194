WITH wanted AS (
    SELECT job_id FROM job_events
    WHERE cluster = {cluster:String} AND first_at < {end_at:Int64} AND last_at >= {start_at:Int64}
)
