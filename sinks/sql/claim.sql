SELECT max(epoch) + 1 AS next_epoch, max(floor_at) AS last_floor_at FROM claims WHERE cluster = {cluster:String}
