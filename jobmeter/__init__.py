"""Usage accounting for shared compute and GPU clusters."""
