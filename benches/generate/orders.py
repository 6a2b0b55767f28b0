"""Orders with the faults of a real feed, and their customers."""

from pathlib import Path

import numpy as np
import polars as pl

from .values import dates, digits, fixed_point, pick, spoil, vocabulary

CHUNK = 1_000_000


def orders(out: Path, rows: int, rng: np.random.Generator) -> None:
    first, last, cities = vocabulary(rng, 3000, 2, 3), vocabulary(rng, 30000, 2, 4), vocabulary(rng, 2000, 2, 4)
    count = max(rows // 25, 10)
    names = pick(rng, first, count, 1) + " " + pick(rng, last, count, 0.8)
    pl.DataFrame(
        {
            "customer_id": np.arange(1, count + 1),
            "name": names,
            "segment": pick(rng, ["CONSUMER", "CORPORATE", "PUBLIC", "RESELLER"], count),
            "country": pick(rng, ["US", "DE", "FR", "JP", "BR", "IN", "GB", "CA"], count),
        }
    ).write_csv(out / "customers.csv")
    emails = (
        names.str.to_lowercase().str.replace(" ", ".")
        + "@"
        + pick(rng, ["example.com", "example.org", "mail.example"], count)
    )

    with open(out / "orders.csv", "wb") as file:
        for start in range(0, rows, CHUNK):
            n = min(CHUNK, rows - start)
            customer = rng.integers(0, count, n)
            status = spoil(rng, pick(rng, ["OPEN", "SHIPPED", "CLOSED", "CANCELED"], n), 0.02, "TEST")
            status = spoil(rng, status, 0.2, status.str.to_lowercase())
            city = pick(rng, cities, n, 1)
            note = "leave with " + pick(rng, first, n, 1)
            note = spoil(rng, note, 0.3, note + ', gate "B", ring twice')
            note = spoil(rng, note, 0.01, note + "\nsecond line")
            pl.DataFrame(
                {
                    "order_id": digits(np.arange(start, start + n) + 10_000_001),
                    "customer_id": spoil(rng, digits(customer + 1), 0.005, digits(customer + count + 1)),
                    "as_of_date": spoil(rng, dates(rng.integers(19723, 20454, n)), 0.002, "2025-02-30"),
                    "status": spoil(rng, spoil(rng, status, 0.1, " " + status + "  "), 0.002, "LOST"),
                    "channel": spoil(rng, pick(rng, ["web", "store", "phone", "partner"], n), 0.03, None),
                    "sku": "SKU-" + digits(rng.integers(0, 50_000, n), 6),
                    "quantity": spoil(rng, spoil(rng, digits(rng.integers(1, 50, n)), 0.005, "-1"), 0.003, "many"),
                    "unit_price": spoil(rng, fixed_point(rng.integers(50, 99_999, n), 2), 0.001, None),
                    "weight_kg": spoil(rng, fixed_point(rng.integers(10, 40_000, n), 3), 0.05, None),
                    "ship_city": spoil(rng, city, 0.1, city + " "),
                    "email": spoil(rng, emails.gather(customer), 0.005, "not an address"),
                    "note": spoil(rng, note, 0.6, None),
                }
            ).write_csv(file, include_header=start == 0)
