"""Made-up things of many kinds, each with the look-alikes that make it hard to match.

A kind is a function of the world and perhaps a relative, which the new thing then resembles.
"""

import itertools
import random
from collections.abc import Callable
from datetime import date, timedelta

import numpy as np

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


def patient(world: World, relative: Record | None) -> Record:
    """A relative is a twin, a parent of the same name or another of the family, and may share an email address."""
    own = person(world, relative) | {"insurance": world.digits(9), "passport": "P" + world.digits(8)}
    if relative:
        shared = world.random.choice([("birth_date",), ("first_name", "gender"), (), ()])
        own |= {field: relative[field] for field in (*shared, *["email"] * world.chance(0.4))}
    return own


def branch(world: World, relative: Record | None) -> Record:
    """A relative is another branch of the chain, often in the same town."""
    own = company(world, None) | {"licence": world.digits(8), "opened": world.day(1980, 40)}
    if relative:
        shared = ("name", "website", "industry", *(("city", "region") if world.chance(0.5) else ()))
        own |= {field: relative[field] for field in shared}
    return own


def album(world: World, relative: Record | None) -> Record:
    """A relative is by the same artist, and often the next of a series."""
    title = world.phrase(1, 4)
    if relative and world.chance(0.4):
        stem, _, number = relative["title"].partition(" Vol ")
        title = f"{stem} Vol {int(number or 1) + 1}"
    return {"title": title, "artist": relative["artist"] if relative else str(world.random.randrange(100_000))}


def purchase(world: World, relative: Record | None) -> Record:
    """A relative is another purchase by the same customer."""
    customer = relative or world.address() | {"customer": f"{world.first()} {world.last()}"}
    price = f"{world.random.randint(1, 60)}.99"
    return customer | {"day": world.day(2020, 3), "item": world.brand(), "price": price}


def vehicle(world: World, relative: Record | None) -> Record:
    """A relative is of the same fleet: bought together, with the next chassis number."""
    fleet = relative or {
        "owner": f"{world.first()} {world.last()}",
        "town": world.city(),
        "make": world.brand(),
        "model": world.word(),
        "registered": world.day(2005, 18),
    }
    chassis = int(relative["chassis"][2:]) + world.random.randint(1, 400) if relative else int("1" + world.digits(9))
    plate = "".join(world.random.choices("ABCDEFGHKLMNPRSTVWXY", k=3)) + world.digits(4)
    return fleet | {"chassis": f"WV{chassis}", "plate": plate, "colour": f"shade {world.random.randrange(9)}"}


def pupil(world: World, relative: Record | None) -> Record:
    """A relative is a sibling, and one in five of those a twin."""
    surname = relative["name"].split()[-1] if relative else world.last()
    home = relative or {
        "guardian": f"{world.first()} {surname}",
        "mobile": "07" + world.digits(9),
        "home": f"{world.random.randint(1, 300)} {world.street()} Road, {world.city()}",
        "school": f"{world.brand()} School",
    }
    born = relative["born"] if relative and world.chance(0.2) else world.day(2008, 12)
    return home | {"name": f"{world.first()} {surname}", "born": born, "number": world.digits(10)}


def book(world: World, relative: Record | None) -> Record:
    """A relative is by the same author, and often the next volume."""
    author = relative or {"author": f"{world.first()} {world.last()}", "publisher": f"{world.brand()} Press"}
    title = album(world, relative and relative | {"artist": ""})["title"]
    year = str(world.random.randint(1960, 2020))
    return author | {"title": title, "year": year, "isbn": "978" + world.digits(10), "pages": world.digits(3)}


def employee(world: World, relative: Record | None) -> Record:
    """A relative is a colleague."""
    firm = relative or world.address() | {"employer": f"{world.last()} {world.word()} Limited"}
    first, last = world.first(), world.last()
    email = f"{first[0]}{last}@{firm['employer'].split()[0]}.example".lower()
    return firm | {"name": f"{first} {last}", "email": email, "role": f"{world.brand()} manager"}


def flat(world: World, relative: Record | None) -> Record:
    """A relative is the next flat of the building."""
    place = world.address()
    building = relative or {"town": place["city"], "postcode": place["postcode"], "agent": f"{world.brand()} Homes"}
    number, _, street = relative["address"].removeprefix("Flat ").partition(", ") if relative else ("0", "", "")
    return building | {
        "address": f"Flat {int(number) + 1}, {street or place['street']}",
        "rooms": str(world.random.randint(1, 5)),
        "price": f"{world.random.randint(500, 3000)}.50",
        "meter": world.digits(11),
    }
