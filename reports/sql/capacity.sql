SELECT
    cluster, kind, vc,
    toUnixTimestamp64Milli(started) AS start_at, toUnixTimestamp64Milli(ended) AS end_at,
    gpus AS gpu, cpus AS cpu, memory_gib AS memory
FROM capacity
WHERE start_at < {end_at:Int64} AND end_at > {start_at:Int64}
    AND (empty({vcs:Array(String)}) OR (kind = 'quota' AND vc IN {vcs:Array(String)}))
