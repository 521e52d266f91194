SELECT
    cluster, source, toUnixTimestamp64Milli(last_mark) AS mark_at, toInt64(poll_seconds * 1000) AS poll_ms
FROM collectors
WHERE replaced IS NULL AND mark_at >= {start_at:Int64}
