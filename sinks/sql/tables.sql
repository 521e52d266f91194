SELECT name, toInt64(total_rows) FROM system.tables
WHERE database = currentDatabase() AND engine LIKE '%MergeTree' AND name NOT IN ('migrations', 'recent_job_events')
