SELECT * FROM candidates
WHERE bucket IN {buckets:Array(Int64)}
    AND source NOT IN (SELECT source FROM revocations WHERE cluster = {cluster:String})
