"""Counts, sizes and times as they are written in a message."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Every process imports this module, and not all of them need PostgreSQL's client.
    from audit.queries.disk import DiskUse


def plural(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def held_keys(keys: int, waiting: int) -> str:
    held = plural(keys, "key is held by a dead letter", "keys are held by dead letters")
    return f"{held}, and {plural(waiting, 'delivery waits', 'deliveries wait')} behind {'it' if keys == 1 else 'them'}."


def disk_use(use: "DiskUse") -> str:
    used = f"{size(use.total - use.free)} of {size(use.total)} used; the database takes {size(use.database)}"
    if use.growth is None:
        return f"{used}. Its growth is known after three hours."
    if use.days_left is None:
        return f"{used}. It is not growing."
    days = "over a year" if use.days_left > 365 else plural(int(use.days_left), "day") if use.days_left >= 1 else None
    return f"{used}. It grows by {size(use.growth)} a day: {days or 'less than a day'} left."


def size(count: int) -> str:
    for unit, length in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= length:
            return f"{count / length:,.1f} {unit}"
    return f"{count} B"


def seconds(value: float | None) -> str:
    if value is None:
        return "-"
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if value >= length:
            return f"{value / length:.1f}".removesuffix(".0") + f" {unit}"
    return f"{value * 1000:.0f} ms"


def utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
