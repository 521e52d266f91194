WITH arrayCumSum({steps:Array(UInt32)}) AS quarters
SELECT
    toInt64(roundDown(intDiv(toUInt32(time), 900), quarters)) * 900000 AS start_at,
    cluster, vc,
    sum(gpu_hours) AS gpu_hours, sum(gpu_hours_used) AS gpu_hours_used,
    sum(cpu_hours) AS cpu_hours, sum(cpu_hours_used) AS cpu_hours_used,
    sum(memory_gib_hours) AS memory_gib_hours,
    max(gpu_peak) AS gpu_peak
FROM window_measures
WHERE grain = {grain:String} AND $in_span AND $fewest_windows AND $chosen
GROUP BY start_at, cluster, vc
