-- For each cluster, the time that its data covers. With a VC, only the clusters where it has usage or a quota.
SELECT
    cluster,
    min(first_at) AS first_at,
    ifNull(max(seen_at), max(window_end_at)) AS through_at,
    min(mark_at) AS complete_at,
    max(patience_ms) AS patience_ms
FROM (
    SELECT
        cluster, toInt64(min(time)) * 1000 AS first_at, NULL AS seen_at,
        toInt64(max(time)) * 1000 + 900000 AS window_end_at, NULL AS mark_at, NULL AS patience_ms
    FROM cluster_peaks WHERE vcs > 0 GROUP BY cluster
    UNION ALL
    SELECT cluster, toUnixTimestamp64Milli(min(first_seen)), toUnixTimestamp64Milli(max(last_seen)), 0, NULL, NULL
    FROM jobs GROUP BY cluster
    UNION ALL
    SELECT
        cluster, toUnixTimestamp64Milli(first_mark), toUnixTimestamp64Milli(last_mark), 0,
        if(replaced IS NULL AND toUnixTimestamp64Milli(last_mark) > {retired_at:Int64}, toUnixTimestamp64Milli(last_mark), NULL),
        if(topic = 'jobs', toInt64(1000 * greatest(300, 3 * poll_seconds)), NULL)
    FROM collectors
)
WHERE (empty({clusters:Array(String)}) OR cluster IN {clusters:Array(String)})
    AND (empty({vcs:Array(String)}) OR cluster IN (
        SELECT cluster FROM vc_usage WHERE vc IN {vcs:Array(String)}
        UNION DISTINCT
        SELECT cluster FROM quotas WHERE vc IN {vcs:Array(String)}
    ))
GROUP BY cluster
ORDER BY cluster
