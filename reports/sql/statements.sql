SELECT body FROM statements
WHERE empty({months:Array(String)}) OR month IN {months:Array(String)}
ORDER BY month, closed_at
LIMIT 1 BY month
