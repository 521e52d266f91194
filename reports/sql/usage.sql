-- Arrow has no 128-bit integer, so exact totals travel as decimals.
WITH arrayCumSum({steps:Array(UInt32)}) AS quarters
SELECT
    toInt64(roundDown(intDiv(toUInt32(time), 900), quarters)) * 900000 AS start_at,
    cluster,
    if({by_vc:Bool}, vc, '') AS vc_key,
    if({by_user:Bool}, user, '') AS user_key,
    if({by_gpu_model:Bool}, gpu_model, '') AS gpu_model_key,
    COLUMNS('^jobs_') APPLY sum,
    COLUMNS('_(milli|mib)_ms$') APPLY sum APPLY (total -> toDecimal128(total, 0))
FROM window_measures
WHERE grain = {grain:String} AND $in_span AND $fewest_windows AND $chosen
GROUP BY start_at, cluster, vc_key, user_key, gpu_model_key
