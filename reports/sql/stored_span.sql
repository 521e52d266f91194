SELECT toInt64(min(time)) AS first, toInt64(max(time)) AS last, count() AS windows
FROM vc_windows FINAL
WHERE length_ms = 900000 AND notEmpty(records.vc)
