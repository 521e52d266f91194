-- A collector that is blind to several topics at once has one gap.
SELECT
    cluster, source,
    arrayStringConcat(arraySort(groupUniqArray(topic)), ', ') AS topics,
    greatest(toUnixTimestamp64Milli(started), {start_at:Int64}) AS start_at,
    least(toUnixTimestamp64Milli(ended), {end_at:Int64}) AS end_at
FROM gaps
WHERE cluster IN {covered:Array(String)} AND start_at < end_at
    AND NOT (ongoing AND toUnixTimestamp64Milli(started) <= {retired_at:Int64})
GROUP BY cluster, source, start_at, end_at
ORDER BY start_at, cluster, source
