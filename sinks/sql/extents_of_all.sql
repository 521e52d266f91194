WITH spans AS (
    SELECT cluster, first_at, last_at FROM job_events
    UNION ALL
    SELECT cluster, quarter_at, max(end_at) FROM samples GROUP BY cluster, quarter_at
    UNION ALL
    SELECT cluster, start_at, start_at FROM vc_windows WHERE length_ms = 900000 AND notEmpty(records.vc)
)
