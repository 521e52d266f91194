SELECT cluster, day_at, stage, reached_at FROM expiries FINAL ORDER BY day_at
