"""The names that the generated rows and the generated queries share."""

import numpy as np

GENRES = (
    *("drama", "comedy", "documentary", "action", "romance", "thriller", "crime", "horror"),
    *("adventure", "family", "animation", "mystery", "fantasy", "science fiction", "history"),
    *("music", "war", "sport", "western", "noir"),
)
COUNTRIES = (
    *("us", "in", "gb", "fr", "jp", "de", "it", "es", "ca", "cn", "kr", "mx", "br", "ru", "se"),
    *("au", "ar", "dk", "pl", "nl", "tr", "ng", "eg", "ir", "no", "fi", "gr", "pt", "cz", "nz"),
)
ROLES = ("actor", "producer", "writer", "director", "editor", "composer", "camera", "designer")
COMPANY_ROLES = ("production", "distribution", "effects", "sound")
MEDIA = ("cinema", "video", "television", "festival", "streaming")
KINDS = ("feature", "short", "series", "television film")
LINKS = ("sequel", "remake", "references")
CATEGORIES = ("picture", "acting", "directing", "writing")
SYLLABLES = (
    *("an", "bel", "cor", "da", "el", "fin", "gar", "hal", "is", "jo"),
    *("ka", "lu", "mar", "no", "or", "pe", "ri", "sol", "ta", "vin"),
)
KEYWORDS_PER_GENRE = 300
FIRST_YEAR, LAST_YEAR = 1930, 2024


def keyword(genre: int, rank: int) -> str:
    """Name a genre's rank-th most common keyword."""
    return f"{GENRES[genre].replace(' ', '-')}-{rank}"


def zipf(rng: np.random.Generator, items: int, count: int, power: float = 1.0) -> np.ndarray:
    """Draw numbers below `items`, the small ones far more often."""
    chances = np.arange(1.0, items + 1) ** -power
    return rng.choice(items, count, p=chances / chances.sum())
