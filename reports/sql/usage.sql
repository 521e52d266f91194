-- `starts` are the periods' first moments. Totals are summed exactly, and only then become floats.
SELECT
    toInt64(roundDown(toUInt32(time), {starts:Array(UInt32)})) AS start,
    cluster,
    if({by_vc:Bool}, vc, '') AS vc_name,
    if({by_user:Bool}, user, '') AS user_name,
    COLUMNS('^jobs_') APPLY sum,
    COLUMNS('_ms$') APPLY sum APPLY toFloat64
FROM usage
WHERE time >= toDateTime({start:UInt32}) AND time < toDateTime({end:UInt32})
GROUP BY start, cluster, vc_name, user_name
ORDER BY start, cluster, vc_name, user_name
