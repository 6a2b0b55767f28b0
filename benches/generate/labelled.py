"""Labelled records for judging learned matching: made-up things, as people would have typed them in."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from .things import (
    Record,
    World,
    album,
    book,
    branch,
    citation,
    company,
    employee,
    flat,
    patient,
    person,
    product,
    pupil,
    purchase,
    vehicle,
)


def entered(world: World, thing: Record, noise: float) -> Record:
    """The thing as someone typed it in."""
    record = dict(thing)
    if "street" in record and world.chance(noise / 2):
        record |= world.address()
    if "price" in record and world.chance(2 * noise):
        record["price"] = f"{float(record['price']) * world.random.uniform(0.85, 1.15):.2f}"
    if "first_name" in record and world.chance(noise / 5):
        record["first_name"], record["last_name"] = record["last_name"], record["first_name"]
    for field, value in record.items():
        for _ in range(1 + len(value) // 25):
            if world.chance(noise) and field != "price":
                value = world.reword(value) if " " in value.strip() and world.chance(0.6) else world.slip(value)
        if field.endswith("_name") and world.chance(noise / 3):
            value = world.random.choice([value[:1], value[:3], world.last()])
        record[field] = "" if world.chance(noise * 0.7) else value.upper() if world.chance(0.1) else value
    return record


@dataclass(frozen=True)
class Recipe:
    kind: Callable[[World, Record | None], Record]
    things: int
    duplicated: float
    """The share of things with a second record."""
    more: float = 0.3
    """The chance of each further record."""
    noise: float = 0.12
    related: float = 0.15
    """The share of things that are a look-alike of the one before."""
    sources: int = 1
    """With more than one, no source has a thing twice."""
    fields: tuple[str, ...] = ()
    """Keeps only these."""
    stamped: bool = False
    """Adds fields that differ in any two records."""
    gaps: float = 0
    """Each field but the names is left out of its own share of the records, which is this on average."""
    thin: tuple[str, ...] = ()
    """A seventh of the things have one record, with only these fields."""
    crowd: int = 0
    """The first thing has this many records."""


NAME_AND_BIRTH = ("first_name", "last_name", "birth_date", "city")
RECIPES = {
    "people": Recipe(person, 8000, 0.3),
    "people-noisy": Recipe(person, 4000, 0.8, more=0.6, noise=0.3),
    "people-rare": Recipe(person, 20000, 0.01),
    "people-households": Recipe(person, 8000, 0.15, related=0.6),
    "people-four-fields": Recipe(person, 8000, 0.4, fields=NAME_AND_BIRTH),
    "people-stamped": Recipe(person, 5000, 0.3, stamped=True),
    "people-three-sources": Recipe(person, 6000, 0.6, more=0.5, sources=3),
    "people-few": Recipe(person, 60, 0.3),
    "companies": Recipe(company, 6000, 0.3),
    "companies-two-sources": Recipe(company, 5000, 0.5, sources=2, noise=0.2, fields=("name", "street", "city")),
    "company-names": Recipe(company, 3000, 0.4, fields=("name",)),
    "products": Recipe(product, 5000, 0.3, related=0.4),
    "products-two-sources": Recipe(product, 3000, 0.6, noise=0.3, related=0.4, sources=2, fields=("title", "price")),
    "citations": Recipe(citation, 400, 0.7, more=0.88, noise=0.25),
    "citations-two-sources": Recipe(citation, 4000, 0.7, sources=2),
    "distinct-people": Recipe(person, 20000, 0, related=0),
    "distinct-households": Recipe(person, 10000, 0, related=0.5),
    "distinct-four-fields": Recipe(person, 20000, 0, related=0, fields=NAME_AND_BIRTH),
    "distinct-companies": Recipe(company, 8000, 0),
    "distinct-products": Recipe(product, 5000, 0, related=0.4),
    "distinct-citations": Recipe(citation, 5000, 0),
    "people-thin": Recipe(person, 3000, 0.2, thin=("first_name", "city")),
    "people-crowd": Recipe(person, 200, 0.1, crowd=300),
    "patients": Recipe(patient, 5000, 0.3, related=0.4),
    "patients-sparse": Recipe(patient, 3000, 0.5, related=0.4, gaps=0.55),
    "patients-few": Recipe(patient, 100, 0.5, related=0.4, gaps=0.5),
    "branches": Recipe(branch, 4000, 0.25, related=0.5),
    "albums": Recipe(album, 2000, 0.2, related=0.5),
    "distinct-patients": Recipe(patient, 5000, 0, related=0.5, gaps=0.3),
    "distinct-few": Recipe(patient, 40, 0, related=0.5),
    "distinct-branches": Recipe(branch, 3000, 0, related=0.5),
    "distinct-albums": Recipe(album, 1000, 0, related=0.5, noise=0),
    "distinct-purchases": Recipe(purchase, 4000, 0, related=0.7, noise=0),
    "vehicles": Recipe(vehicle, 4000, 0.25, related=0.4),
    "pupils": Recipe(pupil, 4000, 0.2, related=0.45, gaps=0.2),
    "pupils-few": Recipe(pupil, 120, 0.3, related=0.45, gaps=0.3),
    "pupils-thin": Recipe(pupil, 2000, 0.3, thin=("school", "born")),
    "books": Recipe(book, 3000, 0.3, related=0.5, gaps=0.25),
    "books-crowd": Recipe(book, 500, 0.1, crowd=200),
    "distinct-vehicles": Recipe(vehicle, 3000, 0, related=0.5),
    "distinct-pupils": Recipe(pupil, 3000, 0, related=0.5, gaps=0.2),
    "distinct-books": Recipe(book, 500, 0, related=0.6, gaps=0.2),
    "employees": Recipe(employee, 4000, 0.25, related=0.7, gaps=0.15),
    "employees-few": Recipe(employee, 150, 0.25, related=0.7, gaps=0.15),
    "flats": Recipe(flat, 3000, 0.3, related=0.6, gaps=0.15),
    "distinct-employees": Recipe(employee, 3000, 0, related=0.7, gaps=0.15),
    "distinct-flats": Recipe(flat, 2000, 0, related=0.6, gaps=0.15),
}


def labelled(recipe: Recipe, seed: int) -> pl.DataFrame:
    """Shuffled records, with the columns `truth` and `source` before their fields."""
    world, rows = World(seed), []
    thing: Record | None = None
    gaps: dict[str, float] = {}
    for number in range(recipe.things):
        thing = recipe.kind(world, thing if world.chance(recipe.related) else None)
        copies = 1 + world.chance(recipe.duplicated)
        while copies > 1 and world.chance(recipe.more):
            copies += 1
        is_thin = bool(recipe.thin) and number % 7 == 0
        copies = 1 if is_thin else recipe.crowd if recipe.crowd and number == 0 else copies
        several = world.random.sample(range(recipe.sources), min(copies, recipe.sources))
        for source in several if recipe.sources > 1 else [0] * copies:
            typed = entered(world, thing, recipe.noise)
            record = {field: typed[field] or None for field in recipe.fields or typed}
            for field, value in record.items():
                if recipe.gaps and not field.endswith("name"):
                    gap = gaps.setdefault(field, recipe.gaps * world.random.uniform(0.4, 1.6))
                    record[field] = None if world.chance(gap) else value
                if is_thin and field not in recipe.thin:
                    record[field] = None
            if recipe.stamped:
                record |= {"entered": world.day(2015, 8), "balance": f"{world.random.uniform(0, 5000):.2f}"}
                record |= {"clerk": world.brand(), "ticket": world.digits(12), "note": world.phrase(2, 4)}
            rows.append({"truth": str(number), "source": f"s{source}"} | record)
    world.random.shuffle(rows)
    return pl.DataFrame(rows, infer_schema_length=None)
