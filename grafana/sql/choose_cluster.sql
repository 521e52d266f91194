SELECT DISTINCT cluster
FROM (SELECT cluster FROM cluster_peaks UNION ALL SELECT cluster FROM jobs UNION ALL SELECT cluster FROM collectors)
ORDER BY cluster
