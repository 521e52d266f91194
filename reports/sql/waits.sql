-- A wait counts in the period in which it ends. The row with no cluster is the total.
WITH
    if(toUnixTimestamp64Milli(started) BETWEEN {start_at:Int64} AND {end_at:Int64} - 1, wait_seconds, NULL) AS wait,
    if(toUnixTimestamp64Milli(scheduled) BETWEEN {start_at:Int64} AND {end_at:Int64} - 1, scheduling_seconds, NULL)
        AS scheduling
SELECT
    toBool(grouping(cluster)) AS is_total, cluster, vc,
    toInt64(count(wait)) AS jobs_started,
    quantileExactInclusive(0.5)(wait) AS wait_median_seconds,
    quantileExactInclusive(0.95)(wait) AS wait_p95_seconds,
    max(wait) AS wait_longest_seconds,
    quantileExactInclusive(0.5)(scheduling) AS scheduling_median_seconds,
    quantileExactInclusive(0.95)(scheduling) AS scheduling_p95_seconds,
    max(scheduling) AS scheduling_longest_seconds
FROM jobs
WHERE (wait IS NOT NULL OR scheduling IS NOT NULL) AND $chosen
GROUP BY GROUPING SETS ((cluster, vc), ())
