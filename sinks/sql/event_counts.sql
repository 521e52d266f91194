SELECT quarter_at, sum(is_job) AS job_records, count() - job_records AS sample_records
FROM (
    SELECT quarter_at, 0 AS is_job FROM samples
    WHERE cluster = {cluster:String} AND quarter_at >= {start_at:Int64} AND quarter_at < {end_at:Int64}
    UNION ALL
    SELECT intDiv(last_at, 900000) * 900000, 1 FROM job_events
    WHERE cluster = {cluster:String} AND last_at >= {start_at:Int64} AND last_at < {end_at:Int64}
        AND coalesce(ended_at, finished_at) IS NOT NULL
)
GROUP BY quarter_at
