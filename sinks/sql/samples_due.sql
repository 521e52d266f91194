SELECT cluster, intDiv(quarter_at, 86400000) * 86400000 AS day_at
FROM samples
WHERE quarter_at < intDiv({before_at:Int64}, 86400000) * 86400000
    AND (cluster, day_at) NOT IN (SELECT cluster, day_at FROM expiries)
GROUP BY cluster, day_at
HAVING toInt64(max(stored)) * 1000 < {before_at:Int64}
