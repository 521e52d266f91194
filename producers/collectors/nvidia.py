"""How much of a card a MIG instance is."""

import re

_PROFILE = re.compile(r"(\d)g\.\d+gb")


def mig_share(profile: str, model: str) -> float | None:
    """Its part of the card's compute slices, or None if `profile` holds no name such as 3g.20gb."""
    found = _PROFILE.search(profile)
    return int(found[1]) / (4 if "A30" in model else 7) if found else None
