"""Makes measurements that reach each way in which MongoDB packs a column."""

import math
from collections.abc import Callable, Iterator
from datetime import timedelta
from itertools import accumulate, count
from random import Random

from bson import Binary, Code, DatetimeMS, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp

from transcript import START, Document

Column = Callable[[], object]

ABSENT = object()
# Each makes a value from a number that drifts, so that differences are small at times and huge at others.
SCALARS: list[Callable[[int], object]] = [
    lambda n: n % 2**31,
    lambda n: Int64(n % 2**64 - 2**63),
    lambda n: n / 100,
    lambda n: [math.sqrt(abs(n)), -0.0, 0.0, math.inf, math.nan, 1e300][n % 6],
    lambda n: Decimal128(f"{n % 10**12}E-{n % 3}"),
    lambda n: f"é{n % 1000}",
    lambda n: "longer than sixteen bytes " * (n % 3),
    lambda n: n % 3 == 0,
    lambda n: DatetimeMS(n % 2**50 - 2**49),
    lambda n: ObjectId((n % 2**96).to_bytes(12)),
    lambda n: Timestamp(n % 2**31 + 1, n % 7 + 1),
    lambda n: Binary((n % 2**64).to_bytes(8), 128),
    lambda n: [n % 100, Int64(n % 100), n / 4, Decimal128("1.50")][n % 4],
    lambda n: [n % 100, "text", None, {"a": 1}, [2.5]][n // 50 % 5],
    lambda n: Code(f"f{n % 9}"),
    lambda _: Regex("^a", "i"),
    lambda _: MinKey(),
    lambda _: MaxKey(),
    lambda _: {},
    lambda _: [],
]


def present(columns: dict[str, Column]) -> Document:
    return {name: value for name, column in columns.items() if (value := column()) is not ABSENT}


def make_column(rng: Random, depth: int) -> Column:
    gaps, shape = rng.choice([0, 0, 0.1, 0.95]), rng.randrange(6 if depth < 2 else 4)
    if shape < 4:
        scalar, step = rng.choice(SCALARS), rng.choice([0, 2, 1_000, 2**40])
        numbers = accumulate(rng.randint(-step, step) for _ in count())
        return lambda: ABSENT if rng.random() < gaps else scalar(next(numbers))
    parts = {f"p{n}": make_column(rng, depth + 1) for n in range(rng.randint(1, 3))}
    if shape == 4:
        return lambda: ABSENT if rng.random() < gaps else present(parts)
    return lambda: ABSENT if rng.random() < gaps else list(present(parts).values())


def measurements(series: int) -> Iterator[Document]:
    """Yields one series. In every third, rows come late."""
    rng = Random(series)
    columns = {f"f{n}": make_column(rng, 0) for n in range(8)}
    for row in range(rng.choice([1, 30, 250])):
        delay = rng.randrange(20_000) if series % 3 == 0 else 0
        time = START + timedelta(minutes=1, milliseconds=row * 1_000 - delay)
        meta = {"group": series % 4, "series": series}
        yield {"_id": series * 1_000 + row, "time": time, "tags": meta, **present(columns)}
