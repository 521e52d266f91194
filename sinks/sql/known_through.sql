SELECT max(complete_through) FROM marks WHERE cluster = {cluster:String} AND source = {source:String}
