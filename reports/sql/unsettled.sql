-- Clusters whose windows in the span are still to be closed or corrected. A direct import has written its own.
SELECT DISTINCT cluster FROM (
    SELECT cluster FROM cluster_peaks WHERE NOT closed AND $in_span
    UNION ALL
    SELECT cluster FROM dirty FINAL
    WHERE NOT settled AND epoch = 0 AND arrayExists(at -> at >= {start_at:Int64} AND at < {end_at:Int64}, quarters)
    UNION ALL
    SELECT cluster FROM claims WHERE cluster IN {marked:Array(String)}
    GROUP BY cluster HAVING max(floor_at) < {end_at:Int64}
)
