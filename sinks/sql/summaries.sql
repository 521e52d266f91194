SELECT start_at AS window_at, records.sample_key, COLUMNS('^records\\..*_ms$')
FROM allocation_windows FINAL
ARRAY JOIN records
WHERE notEmpty({days:Array(Int64)}) AND length_ms = 900000 AND cluster = {cluster:String}
    AND time >= toDateTime(intDiv({start_at:Int64}, 1000)) AND time < toDateTime(intDiv({end_at:Int64}, 1000))
    AND has({days:Array(Int64)}, intDiv(start_at, 86400000) * 86400000)
