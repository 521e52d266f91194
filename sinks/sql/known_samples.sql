WITH candidates AS (
    SELECT *, intDiv(start_at, {bucket_ms:Int64}) AS bucket FROM samples
    WHERE cluster = {cluster:String} AND quarter_at > {start_at:Int64} - 900000 AND quarter_at < {end_at:Int64}
)
