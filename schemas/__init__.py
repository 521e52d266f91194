"""The records, their encoding and their limits: the vocabulary that every other folder shares."""
