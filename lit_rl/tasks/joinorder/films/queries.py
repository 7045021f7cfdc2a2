"""Generating queries on the film database, in the style of the Join Order Benchmark."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lit_rl.tasks.joinorder.films import vocabulary as words
from lit_rl.tasks.joinorder.films.vocabulary import COUNTRIES, GENRES, zipf

_TEMPLATES, _VARIANTS = 55, 4
_SIZES = range(4, 15)


class _Part(NamedTuple):
    """One relation. If it has filters, a template takes one of them, which may be none."""

    source: str
    join: str
    filters: tuple[str, ...] = ("",)


def _country(alias: str, of: str) -> _Part:
    filters = f"{alias}.name = '{{country}}'", f"{alias}.name IN ('{{country}}', '{{abroad}}')"
    return _Part(f"country AS {alias}", f"{alias}.id = {of}.country_id", filters)


def _person(alias: str, of: str) -> _Part:
    filters = (
        ".gender = 'f'",
        ".born > {born}",
        ".name LIKE '{Syllable}%'",
        ".name LIKE '%{syllable}%'",
    )
    return _Part(
        f"person AS {alias}", f"{alias}.id = {of}.person_id", tuple(alias + f for f in filters)
    )


def _rating(alias: str, of: str) -> _Part:
    filters = f"{alias}.score > {{score}}", f"{alias}.votes > {{votes}}"
    return _Part(f"rating AS {alias}", f"{alias}.film_id = {of}.id", filters)


def _branch(*parts: _Part, least: int = 2) -> tuple[int, tuple[_Part, ...]]:
    """A template may take its start: `least` parts or more, so no rows multiply unfiltered."""
    return least, parts


_FILM_FILTERS = (
    "f.year > {year}",
    "f.year BETWEEN {year} AND {later}",
    "f.kind = 'feature'",
    "(f.title LIKE '%{syllable}%' OR f.minutes > 120)",
    "",
)
_KEYWORD_FILTERS = "k.name = '{keyword}'", "k.name IN ({keywords})", "k.name LIKE '{keyword}%'"
_BRANCHES = (
    _branch(_country("origin", "f"), least=1),
    _branch(_rating("r", "f"), least=1),
    _branch(
        _Part("film_genre AS fg", "fg.film_id = f.id"),
        _Part("genre AS g", "g.id = fg.genre_id", ("g.name = '{genre}'",)),
    ),
    _branch(
        _Part("film_keyword AS fk", "fk.film_id = f.id"),
        _Part("keyword AS k", "k.id = fk.keyword_id", _KEYWORD_FILTERS),
    ),
    _branch(
        _Part("credit AS c", "c.film_id = f.id", ("c.billing <= {billing}", "")),
        _person("p", "c"),
        _Part("role AS ro", "ro.id = c.role_id", ("ro.name = '{role}'",)),
        _country("home", "p"),
    ),
    _branch(
        _Part("film_company AS fc", "fc.film_id = f.id"),
        _Part("company AS co", "co.id = fc.company_id", ("co.founded < {year}", "")),
        _country("seat", "co"),
        _Part("company_role AS cr", "cr.id = fc.company_role_id", ("cr.name = '{service}'",)),
        least=3,
    ),
    _branch(
        _Part("release AS re", "re.film_id = f.id", ("re.medium = '{medium}'", "re.year > {year}")),
        _country("market", "re"),
    ),
    _branch(
        _Part("nomination AS n", "n.film_id = f.id", ("n.won", "")),
        _Part("award AS a", "a.id = n.award_id", ("a.category = '{category}'",)),
        _person("nominee", "n"),
    ),
    _branch(
        _Part("film_link AS l", "l.film_id = f.id", ("l.kind = '{link}'",)),
        _Part("film AS f2", "f2.id = l.other_film_id", ("f2.year < {later}", "")),
        _rating("r2", "f2"),
    ),
)


def generate(seed: int) -> Iterator[tuple[str, str]]:
    """Yield each query's name and text. `07a` to `07d` differ in their constants alone."""
    rng = np.random.default_rng(seed)
    for number in range(_TEMPLATES):
        template = _template(rng, _SIZES[number % len(_SIZES)])
        for variant in "abcdefgh"[:_VARIANTS]:
            yield f"{number + 1:02}{variant}", template.format(**_constants(rng))


def _template(rng: np.random.Generator, size: int) -> str:
    parts: list[_Part] = []
    while len(parts) != size:
        parts = [_Part("film AS f", "", _FILM_FILTERS)]
        for least, branch in (_BRANCHES[n] for n in rng.permutation(len(_BRANCHES))):
            if (most := min(len(branch), size - len(parts))) >= least:
                parts += branch[: rng.integers(least, most + 1)]
    conditions = [rng.choice(part.filters) for part in parts] + [part.join for part in parts]
    sources = ",\n     ".join(sorted(part.source for part in parts))
    where = "\n  AND ".join(filter(None, conditions))
    return f"SELECT count(*) AS matches, min(f.title) AS title\nFROM {sources}\nWHERE {where}"


def _constants(rng: np.random.Generator) -> dict[str, object]:
    """People ask about things that go together, so one query's constants mostly do."""

    def common(choices: tuple[str, ...]) -> str:
        return choices[zipf(rng, len(choices), 1)[0]]

    genre, year = int(zipf(rng, len(GENRES), 1, 0.7)[0]), int(rng.integers(1975, 2016))
    keywords = [words.keyword(genre, rank) for rank in zipf(rng, 30, 4)]
    syllable = common(words.SYLLABLES)
    return {
        "country": COUNTRIES[zipf(rng, 12, 1)[0]],
        "abroad": common(COUNTRIES),
        "genre": GENRES[genre],
        "keyword": keywords[0],
        "keywords": ", ".join(f"'{keyword}'" for keyword in keywords),
        "year": year,
        "later": year + rng.integers(5, 20),
        "born": year - rng.integers(25, 50),
        "syllable": syllable,
        "Syllable": syllable.capitalize(),
        "score": rng.integers(55, 80) / 10,
        "votes": 10 ** rng.integers(2, 5),
        "billing": rng.integers(2, 10),
        "role": common(words.ROLES),
        "service": common(words.COMPANY_ROLES),
        "medium": common(words.MEDIA),
        "category": common(words.CATEGORIES),
        "link": common(words.LINKS),
    }
