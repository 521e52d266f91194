SELECT recipient, item, min(sent_at) AS sent_at
FROM deliveries
WHERE series = {series:String}
GROUP BY recipient, item
