"""From raw events to window totals: the kernel, and the Faust app that runs it on live and late data."""
