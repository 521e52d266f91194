ALTER TABLE samples DROP PARTITION ({cluster:String}, {day:Int64})
