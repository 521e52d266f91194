SELECT allocation_id FROM allocations WHERE {{ chosen(scope) }} GROUP BY allocation_id ORDER BY min(started), allocation_id
