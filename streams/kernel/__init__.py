"""The accounting rules, as pure functions over one cluster's columns.

job records ─ jobs.resolve ────┐
                               ├─ windows.roll_up ─► window totals
samples ─ samples.summarise ───┘
"""
