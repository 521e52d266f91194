SELECT
    source,
    cluster,
    toInt64(imported) * 1000 AS imported_at,
    toInt64(jobs) AS jobs,
    (cluster, source) IN (SELECT cluster, source FROM revocations) AS revoked
FROM imports FINAL
LEFT JOIN (
    SELECT cluster, source, uniqExact(job_id) AS jobs FROM job_events
    WHERE source IN (SELECT source FROM imports)
    GROUP BY cluster, source
) AS counted USING (cluster, source)
WHERE source != 'settings'  -- dated quotas
    AND (cluster, source) NOT IN (SELECT cluster, source FROM marks)  -- a collector, replayed
ORDER BY imported, source
