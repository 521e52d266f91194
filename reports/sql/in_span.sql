time >= toDateTime(intDiv({start_at:Int64}, 1000)) AND time < toDateTime(intDiv({end_at:Int64}, 1000))
