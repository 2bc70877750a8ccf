import numpy as np
import polars as pl
import pytest

from somatlas import Atlas

TOPICS = {
    "grain": "wheat harvest farmer barley crop tonnes silo drought acre maize",
    "oil": "crude barrel refinery pipeline tanker drilling petrol rig offshore fuel",
    "money": "dollar currency bank exchange yen interest lending deposit inflation bond",
    "sea": "shark whale reef ocean dolphin coral squid tide lagoon plankton",
}
FILLERS = "the of and in was with that report week people today number"


def made_up(count, seed=0):
    """Texts on four topics. Each has a word of its own, such as `rareword7`."""
    rng, rows = np.random.default_rng(seed), []
    for i in range(count):
        topic = [*TOPICS][i % 4]
        own = TOPICS[topic].split()
        words = rng.permutation([*rng.choice(own, 9), *rng.choice(FILLERS.split(), 9), f"rareword{i}"])
        tags = topic + "|urgent" * (i % 5 == 0)
        rows.append(
            (f"doc-{i}", " ".join(rng.choice(own, 2)).title(), " ".join(words) + ".", topic, tags, 1950 + i % 60)
        )
    return pl.DataFrame(rows, ["key", "title", "body", "topic", "tags", "year"], orient="row")


@pytest.fixture(scope="session")
def texts():
    return made_up


@pytest.fixture(scope="session")
def news():
    """The last rows are a copy of the first, an empty document, and one of stop words."""
    frame = made_up(400)
    odd = frame.head(3).with_columns(
        key=pl.Series(["copy", "empty", "stop"]),
        title=pl.Series([frame["title"][0], None, ""]),
        body=pl.Series([frame["body"][0], None, "And of the."]),
    )
    return pl.concat([frame, odd])


@pytest.fixture(scope="session")
def atlas(news):
    return Atlas(text="body", title="title", label="topic", n_clusters=4).fit(news)


@pytest.fixture(scope="session")
def reuters(data_dir):
    return Atlas(text="body", title="title").fit(data_dir / "text" / "reuters21578.parquet")
