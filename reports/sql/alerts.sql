-- Each subject's latest alert, and all recent ones.
SELECT * FROM alerts FINAL
QUALIFY raised_at >= {start_at:Int64}
    OR raised_at = max(raised_at) OVER (PARTITION BY kind, cluster, vc, job_id, source)
ORDER BY raised_at, id
