(empty({clusters:Array(String)}) OR cluster IN {clusters:Array(String)})
    AND (empty({vcs:Array(String)}) OR vc IN {vcs:Array(String)})
    AND (empty({users:Array(String)}) OR user IN {users:Array(String)})
