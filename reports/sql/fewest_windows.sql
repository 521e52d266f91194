-- A day's sums stand in for its quarter hours where they are up to date, and the day lies within one slot.
(length_ms, cluster, toStartOfDay(time)) IN (
    WITH
        toInt64(day) * 1000 AS day_at,
        arrayCumSum({steps:Array(UInt32)}) AS slots,
        roundDown(intDiv(toUInt32(day), 900), slots) = roundDown(intDiv(toUInt32(day), 900) + 95, slots) AS uncut
    SELECT
        toInt64(if(summed AND uncut AND day_at >= {start_at:Int64} AND day_at + 86400000 <= {end_at:Int64}, 86400000, 900000)),
        cluster, day
    FROM window_days
    WHERE grain = {grain:String} AND (empty({clusters:Array(String)}) OR cluster IN {clusters:Array(String)})
        AND day >= toDateTime(intDiv({start_at:Int64}, 86400000) * 86400) AND day < toDateTime(intDiv({end_at:Int64}, 1000))
)
