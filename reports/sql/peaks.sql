SELECT cluster, max(gpu_peak) AS gpu_peak
FROM cluster_peaks
WHERE $in_span AND cluster IN {covered:Array(String)}
GROUP BY cluster
