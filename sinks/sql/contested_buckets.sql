-- The stretches of time in which a collector has lately sent jobs, beside rows that a file had given before.
SELECT cluster, arrayJoin(buckets) AS bucket, toInt64(count()) AS records FROM placed
WHERE cluster IN (SELECT cluster FROM imports WHERE match(source, '^(csv|sacct)-'))
GROUP BY cluster, bucket
HAVING countIf(imported) > 0
    AND toInt64(maxIf(stored, NOT imported)) >= greatest(toInt64(minIf(stored, imported)), intDiv({since_at:Int64}, 1000), 1)
ORDER BY cluster, bucket
