"""Generating the film database.

Each film has a hidden popularity, and a country, genre and year. Popular films have more credits,
keywords, companies, releases and nominations. People and companies mostly work in their own
country, keywords go with genres, and careers with years. A planner sees none of that, as in IMDB.
"""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from lit_rl.tasks.joinorder.films import vocabulary as words
from lit_rl.tasks.joinorder.films.vocabulary import COUNTRIES, FIRST_YEAR, GENRES, LAST_YEAR, zipf
from lit_rl.utils.files import digest
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)
_VERSION = 1  # raise it with any change to the rows, or cached databases would go stale
_FILMS, _PEOPLE, _COMPANIES, _AWARDS = 120_000, 160_000, 12_000, 120
_NAMED = "id int PRIMARY KEY, name text"
_COLUMNS = {
    "country": _NAMED,
    "genre": _NAMED,
    "keyword": _NAMED,
    "role": _NAMED,
    "company_role": _NAMED,
    "award": f"{_NAMED}, country_id int, category text",
    "company": f"{_NAMED}, country_id int, founded int",
    "person": f"{_NAMED}, country_id int, born int, gender text",
    "film": "id int PRIMARY KEY, title text, country_id int, year int, kind text, minutes int",
    "rating": "film_id int PRIMARY KEY, score numeric, votes int",
    "film_genre": "film_id int, genre_id int",
    "film_keyword": "film_id int, keyword_id int",
    "film_company": "film_id int, company_id int, company_role_id int",
    "credit": "film_id int, person_id int, role_id int, billing int",
    "release": "film_id int, country_id int, year int, medium text",
    "nomination": "film_id int, award_id int, person_id int, won boolean",
    "film_link": "film_id int, other_film_id int, kind text",
}
Rows = tuple[str, list[Any]]  # a table's name, and its columns


class Films:
    """The database at one size. Its rows are the same every time."""

    def __init__(self, scale: float) -> None:
        self._scale = scale

    def key(self) -> str:
        """Name the data."""
        return digest("films", _VERSION, float(self._scale))

    def load(self, connection: Any) -> None:
        """Make the tables, with an index on every primary and foreign key."""
        log.info("Generating the film database in a private PostgreSQL.")
        cursor = connection.cursor()
        for table, columns in _Generator(self._scale).tables():
            cursor.execute(f"CREATE TABLE {table} ({_COLUMNS[table]})")
            texts = [map(str, np.asarray(column).tolist()) for column in columns]
            lines = "\n".join(map("\t".join, zip(*texts, strict=True)))
            cursor.copy_expert(f"COPY {table} FROM STDIN", io.StringIO(lines), 2**20)
            for column in _COLUMNS[table].split(", "):
                if column.endswith("_id int"):
                    cursor.execute(f"CREATE INDEX ON {table} ({column.split()[0]})")


class _Generator:
    def __init__(self, scale: float) -> None:
        self._rng = rng = np.random.default_rng(0)
        films, people, companies = (max(int(n * scale), 100) for n in (_FILMS, _PEOPLE, _COMPANIES))
        self._country = zipf(rng, len(COUNTRIES), films, 1.1)
        self._year = self._years(films)
        # Each country has a favourite genre.
        self._genre = self._mostly(zipf(rng, len(GENRES), films), self._country % len(GENRES), 0.75)
        lift = 0.7 * (self._country == 0) + (self._year - 1990) / 60 + 0.5 * (self._genre % 5 == 3)
        self._popularity = np.minimum(rng.lognormal(lift - 0.9, 1.0), 15)
        # Sorted, so that the people of one country and age lie together.
        country, born = zipf(rng, len(COUNTRIES), people, 1.1), self._years(people) - 35
        self._people = np.sort(country * 10_000 + born)
        self._person_ids = rng.permutation(people)
        self._company_country = np.sort(zipf(rng, len(COUNTRIES), companies, 1.1))

    def tables(self) -> Iterator[Rows]:
        yield from self._small_tables()
        yield from self._entities()
        yield from self._film_facts()
        yield from self._work()

    def _small_tables(self) -> Iterator[Rows]:
        ranks = range(words.KEYWORDS_PER_GENRE)
        named = {
            "country": COUNTRIES,
            "genre": GENRES,
            "keyword": [
                words.keyword(genre, rank) for genre in range(len(GENRES)) for rank in ranks
            ],
            "role": words.ROLES,
            "company_role": words.COMPANY_ROLES,
        }
        for table, names in named.items():
            yield table, [np.arange(len(names)), names]
        ids = np.arange(_AWARDS)
        category = np.array(words.CATEGORIES)[ids // len(COUNTRIES)]
        yield "award", [ids, self._names(_AWARDS, 3), ids % len(COUNTRIES), category]

    def _entities(self) -> Iterator[Rows]:
        rng, films, companies = self._rng, len(self._year), len(self._company_country)
        founded = self._years(companies) - 10
        yield (
            "company",
            [range(companies), self._names(companies, 3), self._company_country, founded],
        )
        country, born = np.divmod(self._people[self._person_ids.argsort()], 10_000)
        gender = np.where(rng.random(len(born)) < 0.2 + (born - 1900) / 300, "f", "m")
        yield "person", [range(len(born)), self._names(len(born), 4), country, born, gender]
        kind = zipf(rng, len(words.KINDS), films, 0.7) * (self._popularity < 2)
        minutes = (rng.lognormal(0, 0.2, films) * np.array([100, 15, 45, 85])[kind]).astype(int)
        kinds = np.array(words.KINDS)[kind]
        yield (
            "film",
            [range(films), self._names(films, 5), self._country, self._year, kinds, minutes],
        )

    def _film_facts(self) -> Iterator[Rows]:
        rng, popularity = self._rng, self._popularity
        film = np.flatnonzero(rng.random(len(popularity)) < 0.4 + popularity / 2)
        score = rng.normal(6 + 0.4 * np.log(popularity[film]) + 0.5 * (self._genre[film] < 3), 1)
        votes = 5 + 200 * popularity[film] ** 2.5 * rng.lognormal(0, 0.5, len(film))
        yield "rating", [film, score.clip(1, 10).round(1), votes.astype(int)]
        film, place = self._each_film(1, 0.4)
        other = (self._genre[film] + 1 + zipf(rng, len(GENRES) - 1, len(film))) % len(GENRES)
        yield "film_genre", _distinct(film, np.where(place == 0, self._genre[film], other))
        film, _ = self._each_film(0, 4)
        genre = self._mostly(self._genre[film], zipf(rng, len(GENRES), len(film)), 0.8)
        rank = zipf(rng, words.KEYWORDS_PER_GENRE, len(film))
        yield "film_keyword", _distinct(film, genre * words.KEYWORDS_PER_GENRE + rank)
        film, place = self._each_film(1, 1.5)
        country = np.where(
            place == 0, self._country[film], zipf(rng, len(COUNTRIES), len(film), 0.5)
        )
        year = np.minimum(self._year[film] + place * rng.integers(3, size=len(film)), LAST_YEAR)
        medium = self._mostly(zipf(rng, 4, len(film)), np.where(year > 2012, 4, 0), 0.6)
        yield "release", [film, country, year, np.array(words.MEDIA)[medium]]
        film, _ = self._each_film(0, 0.3)
        other = rng.choice(len(popularity), len(film), p=popularity**2 / (popularity**2).sum())
        yield "film_link", [film, other, rng.choice(words.LINKS, len(film), p=[0.2, 0.1, 0.7])]

    def _work(self) -> Iterator[Rows]:
        rng = self._rng
        film, place = self._each_film(1, 1.2)
        country = self._mostly(self._country[film], zipf(rng, len(COUNTRIES), len(film), 2), 0.85)
        first, end = (
            self._company_country.searchsorted(country, side) for side in ("left", "right")
        )
        company = np.minimum(first + (end - first) * rng.random(len(film)) ** 4, end - 1).astype(
            int
        )
        role = zipf(rng, len(words.COMPANY_ROLES), len(film)) * (place > 0)
        yield "film_company", [film, company.clip(0), role]
        film, place = self._each_film(2, 5)
        country = self._mostly(self._country[film], zipf(rng, len(COUNTRIES), len(film)), 0.9)
        born = self._year[film] - rng.integers(20, 60, len(film))
        first, end = (self._people.searchsorted(country * 10_000 + born + n) for n in (0, 1))
        at = (first + (end - first) * rng.random(len(film)) ** 2.5).astype(int)  # stars work most
        person = self._person_ids[np.minimum(at, len(self._people) - 1)]
        role = np.where(place == 0, 3, zipf(rng, len(words.ROLES), len(film), 1.6))
        yield "credit", [film, person, role, place + 1]
        chance = 0.01 * self._popularity[film] * np.where(self._genre[film] == 0, 3, 0.7)
        named = rng.random(len(film)) < chance
        film, person = film[named], person[named]
        country = self._mostly(self._country[film], np.zeros_like(film), 0.7)
        award = country + len(COUNTRIES) * rng.integers(len(words.CATEGORIES), size=len(film))
        yield "nomination", [film, award, person, rng.random(len(film)) < 0.25]

    def _each_film(self, least: int, more: float) -> tuple[np.ndarray, np.ndarray]:
        """Return a film for each row of a fact table, and the row's place among that film's."""
        counts = least + self._rng.poisson(more * self._popularity)
        film = np.repeat(np.arange(len(counts)), counts)
        return film, np.arange(len(film)) - (counts.cumsum() - counts)[film]

    def _mostly(self, usual: np.ndarray, other: np.ndarray, share: float) -> np.ndarray:
        return np.where(self._rng.random(len(usual)) < share, usual, other)

    def _years(self, count: int) -> np.ndarray:
        return (FIRST_YEAR + (LAST_YEAR - FIRST_YEAR + 1) * self._rng.power(3, count)).astype(int)

    def _names(self, count: int, syllables: int) -> list[str]:
        drawn = zipf(self._rng, len(words.SYLLABLES), count * syllables, 0.6).reshape(count, -1)
        return ["".join(row).capitalize() for row in np.array(words.SYLLABLES)[drawn].tolist()]


def _distinct(film: np.ndarray, other: np.ndarray) -> list[np.ndarray]:
    return list(np.divmod(np.unique(film * 10_000 + other), 10_000))
