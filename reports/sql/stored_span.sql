SELECT toInt64(min(time)) * 1000 AS first_at, toInt64(max(time)) * 1000 AS last_at, count() AS windows
FROM cluster_peaks
WHERE vcs > 0 AND (empty({clusters:Array(String)}) OR cluster IN {clusters:Array(String)})
