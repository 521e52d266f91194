SELECT *
FROM jobs
WHERE $chosen
    AND toUnixTimestamp64Milli(first_seen) < {end_at:Int64} AND toUnixTimestamp64Milli(last_seen) >= {start_at:Int64}
    AND (empty({states:Array(String)}) OR state IN {states:Array(String)})
    AND (positionCaseInsensitiveUTF8(name, {wanted:String}) OR positionCaseInsensitiveUTF8(job_id, {wanted:String}))
ORDER BY if({rising:Bool}, {sort:Identifier}, NULL) NULLS LAST, {sort:Identifier} DESC NULLS LAST, cluster, job_id
LIMIT {limit:UInt64}
