"""Labelled records of people, companies, products and citations, for judging learned matching.

Each kind has the look-alikes that make it hard: households, branches, product variants and follow-up papers.
"""

import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import polars as pl

from .values import vocabulary

Record = dict[str, str]


class World:
    """Seeded vocabularies, drawn from with the skew of real names and words."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.words = np.random.default_rng(seed)
        self.first, self.last = self.skewed(800, 2, 3), self.skewed(8000, 2, 4)
        self.word, self.street = self.skewed(6000, 1, 4), self.skewed(3000, 2, 3, 0.5)
        self.city, self.brand = self.skewed(400, 2, 4), self.skewed(150, 2, 3)

    def skewed(self, size: int, shortest: int, longest: int, skew: float = 1) -> Callable[[], str]:
        words: list[str] = vocabulary(self.words, size, shortest, longest).to_list()
        weights = list(itertools.accumulate((rank + 5) ** -skew for rank in range(size)))
        return lambda: self.random.choices(words, cum_weights=weights)[0]

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def digits(self, count: int) -> str:
        return "".join(self.random.choices("0123456789", k=count))

    def day(self, first_year: int, years: int) -> str:
        return str(date(first_year, 1, 1) + timedelta(self.random.randrange(365 * years)))

    def phrase(self, fewest: int, most: int) -> str:
        return " ".join(self.word() for _ in range(self.random.randint(fewest, most)))

    def address(self) -> Record:
        city = self.city()
        place = random.Random(city)
        return {
            "street": f"{self.random.randint(1, 300)} {self.street()} {self.random.choice(['Road', 'Street', 'Lane'])}",
            "city": city,
            "region": f"R{place.randrange(20)}",
            "postcode": str(place.randrange(1000, 9999) * 10 + self.random.randrange(10)),
            "phone": f"{place.randrange(200, 999)}-{self.digits(3)}-{self.digits(4)}",
        }

    def slip(self, text: str) -> str:
        if len(text) < 3:
            return text
        at = self.random.randrange(len(text) - 1)
        other = self.digits(1) if text[at].isdigit() else self.random.choice("aeioulnrst")
        middles = [text[at + 1], other + text[at + 1], text[at + 1] + text[at], other + text[at : at + 2]]
        return text[:at] + self.random.choice(middles) + text[at + 2 :]

    def reword(self, text: str) -> str:
        """Drop, shorten, add or move a word."""
        words = text.split()
        at, how = self.random.randrange(len(words)), self.random.randrange(4)
        if how == 0 and len(words) > 2:
            del words[at]
        elif how == 1:
            words[at] = words[at][: self.random.randint(1, 4)]
        elif how == 2:
            words.append(self.word() if len(words) > 3 else words.pop(at))
        else:
            words.insert(0, words.pop(at))
        return " ".join(words)


def person(world: World, relative: Record | None) -> Record:
    first, last = world.first(), relative["last_name"] if relative else world.last()
    return (relative or world.address()) | {
        "first_name": first,
        "last_name": last,
        "gender": "FM"[sum(map(ord, first)) % 2],
        "birth_date": world.day(1940, 65),
        "email": f"{first}.{last}{world.digits(world.random.randrange(3))}@{world.brand()}.example".lower(),
    }


def company(world: World, relative: Record | None) -> Record:
    """A relative is a neighbour in the same building, or a company with a like name."""
    name = f"{world.last()} {world.phrase(1, 2)}"
    address = world.address()
    if relative and world.chance(0.5):
        address |= {field: relative[field] for field in ("street", "city", "region", "postcode")}
    elif relative:
        name = f"{relative['name'].split()[0]} {world.phrase(1, 2)}"
    return address | {
        "name": f"{name} {world.random.choice(['Limited', 'Incorporated', 'Group', 'Holdings'])}",
        "website": f"www.{name.replace(' ', '').lower()}.example",
        "industry": f"sector {world.random.randrange(15)}",
    }


def product(world: World, relative: Record | None) -> Record:
    """A relative is another model of the same line."""
    brand = relative["brand"] if relative else world.brand()
    line = " ".join(relative["title"].split()[1:-2]) if relative else world.phrase(2, 4)
    model = (relative["model"][:2] if relative else world.word()[:2].upper()) + world.digits(4)
    return {
        "title": f"{brand} {line} {model} {world.random.choice(['black', 'white', 'red', 'silver'])}",
        "brand": brand,
        "model": model,
        "category": relative["category"] if relative else f"aisle {world.random.randrange(30)}",
        "price": f"{world.random.lognormvariate(4, 1):.2f}",
        "description": f"{line} {world.phrase(8, 20)}",
    }


def citation(world: World, relative: Record | None) -> Record:
    """A relative is a later paper by the same authors."""
    authors = ", ".join(f"{world.first()} {world.last()}" for _ in range(world.random.randint(1, 4)))
    page = world.random.randint(1, 900)
    return {
        "title": (" ".join(relative["title"].split()[:3]) + " " if relative else "") + world.phrase(4, 8),
        "authors": relative["authors"] if relative else authors,
        "venue": f"Journal of {world.brand()}",
        "year": str(world.random.randint(1990, 2020)),
        "pages": f"{page}-{page + world.random.randint(5, 20)}",
    }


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
}


def labelled(recipe: Recipe, seed: int) -> pl.DataFrame:
    """Shuffled records, with the columns `truth` and `source` before their fields."""
    world, rows = World(seed), []
    thing: Record | None = None
    for number in range(recipe.things):
        thing = recipe.kind(world, thing if world.chance(recipe.related) else None)
        copies = 1 + world.chance(recipe.duplicated)
        while copies > 1 and world.chance(recipe.more):
            copies += 1
        several = world.random.sample(range(recipe.sources), min(copies, recipe.sources))
        for source in several if recipe.sources > 1 else [0] * copies:
            typed = entered(world, thing, recipe.noise)
            record = {field: typed[field] or None for field in recipe.fields or typed}
            if recipe.stamped:
                record |= {"entered": world.day(2015, 8), "balance": f"{world.random.uniform(0, 5000):.2f}"}
                record |= {"clerk": world.brand(), "ticket": world.digits(12), "note": world.phrase(2, 4)}
            rows.append({"truth": str(number), "source": f"s{source}"} | record)
    world.random.shuffle(rows)
    return pl.DataFrame(rows, infer_schema_length=None)
