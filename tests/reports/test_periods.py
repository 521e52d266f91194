from datetime import date

import pytest

from jobmeter.reports.periods import Days


@pytest.mark.parametrize(
    "ends",
    [
        ("2026-10-01", "2026-12-31", "2027-01-01", "2027-03-31"),
        ("2026-01-01", "2026-01-31", "2026-02-01", "2026-02-28"),
        ("2023-01-01", "2023-12-31", "2024-01-01", "2024-12-31"),
        ("2026-12-28", "2027-01-03", "2027-01-04", "2027-01-10"),
        ("2026-12-31", "2026-12-31", "2027-01-01", "2027-01-01"),
    ],
)
def test_whole_months_step_by_months_and_other_ranges_by_days(ends):
    days = list(map(date.fromisoformat, ends))
    earlier, later = Days(*days[:2]), Days(*days[2:])
    assert (earlier.after(), later.before()) == (later, earlier)
