-- Never below the seconds since 2025, so that a new or restored store outranks what subscribers already hold.
SELECT greatest(max(epoch) + 1, toInt64(now()) - 1735689600) AS next_epoch, max(floor_at) AS last_floor_at
FROM claims
WHERE cluster = {cluster:String}
