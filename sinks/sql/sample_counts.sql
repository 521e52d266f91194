SELECT quarter_at, count() AS samples
FROM samples
WHERE cluster = {cluster:String} AND quarter_at >= {start_at:Int64} AND quarter_at < {end_at:Int64}
GROUP BY quarter_at
