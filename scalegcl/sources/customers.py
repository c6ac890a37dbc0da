"""A made-up phone company's two tables, read as a user's would be. docs/commands.md says what is planted in them."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from scalegcl.graph.source import Source
from scalegcl.machine.host import Host
from scalegcl.sources.origin import Origin
from scalegcl.sources.tables import source as tables
from scalegcl.sources.tables.spec import Tables, TableSet
from scalegcl.storage.formats import digest

GENERATOR_VERSION = 1
CUSTOMERS = 6000
CIRCLES = 6
CALLS = 12_000
WITHIN_CIRCLE = 0.65
APPS = 180
APPS_EACH = 12
FROM_CIRCLE = 0.2
OFFERS = "music", "roaming", "family", "gaming", "sport", "films"
FIRST_DAY = np.datetime64("2024-01-01")


def _customers(random: np.random.Generator, circles: np.ndarray) -> dict[str, Any]:
    apps = random.integers(APPS, size=(CUSTOMERS, APPS_EACH))
    apps = np.where(random.random(apps.shape) < FROM_CIRCLE, apps - apps % CIRCLES + circles[:, None], apps)
    return {
        "id": [f"c{number}" for number in range(CUSTOMERS)],
        "country": random.choice(["DE", "FR", "NL", "PL"], CUSTOMERS),
        "spend": random.lognormal(3, 0.8, CUSTOMERS).round(2),
        "joined": FIRST_DAY - random.integers(3000, size=CUSTOMERS),
        "apps": ["|".join(f"app{number}" for number in np.unique(own)) for own in apps],
        "label": np.array(OFFERS)[circles],
    }


def _calls(random: np.random.Generator) -> dict[str, Any]:
    first, second = (CUSTOMERS * random.random((2, CALLS)) ** 1.5).astype(int)
    second = np.where(random.random(CALLS) < WITHIN_CIRCLE, second - second % CIRCLES + first % CIRCLES, second)
    return {
        "source": [f"c{number}" for number in first],
        "target": [f"c{number}" for number in second],
        "minutes": random.lognormal(1, 1, CALLS).round(1),
        "time": FIRST_DAY + random.integers(365, size=CALLS),
    }


def find(name: str) -> Origin:
    """The origin of the made-up tables."""

    def read(work: Path, host: Host) -> Source:
        random = np.random.default_rng(0)
        calls = str(work / "calls.csv")
        customers = str(work / "customers.csv")
        pyarrow.csv.write_csv(pa.table(_customers(random, np.arange(CUSTOMERS) % CIRCLES)), customers)
        pyarrow.csv.write_csv(pa.table(_calls(random)), calls)
        source = tables.read(TableSet(name, [Tables(calls, customers)]), work, host)
        source.notes["synthetic"] = True
        return source

    return Origin(lambda: digest(name, GENERATOR_VERSION, tables.READING), read)
