"""`make test` leaves out the slowest variations of what it checks. `make test-all` sets THOROUGH, and runs them too."""

import os

import pytest
from hypothesis import HealthCheck, Phase, seed, settings

IS_THOROUGH = bool(os.environ.get("THOROUGH"))
thorough = pytest.mark.skipif(not IS_THOROUGH, reason="for `make test-all`")


def if_thorough(*values):
    """The cases of a parametrized test that only `make test-all` runs."""
    return [pytest.param(value, marks=thorough) for value in values]


def examples(count):
    """Settings for a seeded property whose every example is compiled. `make test` tries a third of them."""
    count = count if IS_THOROUGH else -(-count // 3)
    return settings(derandomize=True, max_examples=count, deadline=None, database=None, phases=[Phase.generate])


def law(count):
    """Settings for a law: `count` seeded examples in `make test`, and five times as many in `make test-all`.

    To search further, LAW_SEED=7 draws other examples, and LAW_EXAMPLES=500 says how many.
    """
    count = int(os.environ.get("LAW_EXAMPLES", 5 * count if IS_THOROUGH else count))
    chosen = settings(
        max_examples=count,
        deadline=None,
        database=None,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: seed(int(os.environ.get("LAW_SEED", 0)))(chosen(test))
