SELECT id, cluster, quarters, epoch FROM dirty FINAL WHERE NOT settled ORDER BY marked, quarters[1]
