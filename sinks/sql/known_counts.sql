SELECT bucket, toInt64(count()) AS records FROM candidates GROUP BY bucket
