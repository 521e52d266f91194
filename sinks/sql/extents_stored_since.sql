WITH spans AS (
    SELECT cluster, first_at, last_at FROM job_events
    WHERE (cluster, job_id) IN (
        SELECT cluster, job_id FROM job_events WHERE log != '' AND toInt64(stored) * 1000 >= {since_at:Int64}
    )
    UNION ALL
    SELECT cluster, start_at, end_at FROM samples WHERE log != '' AND toInt64(stored) * 1000 >= {since_at:Int64}
)
