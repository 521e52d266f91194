"""The stored attribution rules and retention."""

from typing import Any

from jobmeter.schemas.policy import Policy
from jobmeter.sinks.store import Store, sql


def current(store: Store) -> Policy:
    return Policy.model_validate_json(store.query(sql(__package__, "policy")).item() or "{}")


def amend(store: Store, **changes: Any) -> bool:
    """Returns whether anything changed."""
    before = current(store)
    if (after := before.model_copy(update=changes)).model_dump() == before.model_dump():
        return False
    store.command(sql(__package__, "add_policy"), policy=after.model_dump_json())
    return True
