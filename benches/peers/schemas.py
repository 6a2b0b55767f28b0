"""What the peers share: the parts of the meta-models that they have to restate."""

import json
from pathlib import Path

STATUSES = ["OPEN", "SHIPPED", "CLOSED", "CANCELED"]
EMAIL = r"^[^@ ]+@[^@ ]+\.[a-z]+$"
ORDER_COLUMNS = [
    "order_id",
    "customer_id",
    "as_of_date",
    "status",
    "channel",
    "sku",
    "quantity",
    "unit_price",
    "weight_kg",
    "ship_city",
    "email",
    "note",
]
ORDER_TYPES = {
    "order_id": "BIGINT",
    "customer_id": "BIGINT",
    "as_of_date": "DATE",
    "quantity": "BIGINT",
    "unit_price": "DECIMAL(10,2)",
    "weight_kg": "DOUBLE",
}

# Prefix: the parent, the flight's key, the parent's key, and the attributes to nest.
FLIGHT_PARENTS = {
    "airline": ("airlines", "carrier", "carrier", ["name"]),
    "origin": ("airports", "origin", "faa", ["name", "lat", "lon", "tzone"]),
    "dest": ("airports", "dest", "faa", ["name", "lat", "lon", "tzone"]),
    "plane": ("planes", "tailnum", "tailnum", ["year", "manufacturer", "model", "seats"]),
}


def attribute_types(model: Path) -> dict[str, str]:
    return {attribute["name"]: attribute["type"] for attribute in json.loads(model.read_text())["attributes"]}
