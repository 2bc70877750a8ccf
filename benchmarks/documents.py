"""Document maps: accuracy and topics on real texts, reading PDFs, and a generated corpus of an encyclopaedia's size."""

import importlib.util
import os
import runpy
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from clusters import with_noise_joined
from measure import report
from page import python

N_DOCUMENTS, N_WORDS, MEAN_LENGTH, SIDE = 115_000, 39_000, 200, 110
N_FIELDS, N_TOPICS = 20, 300
MODEL = "Xenova/all-MiniLM-L6-v2"  # the export to ONNX
TEXTS = Path(os.environ.get("SOMATLAS_DATA", "."), "text")
# The corpus is made in a process of its own, since a child's peak memory starts from that of its parent.
WRITE = """
import sys
sys.path.insert(0, sys.argv[1])
from documents import generated_corpus
generated_corpus().write_csv(sys.argv[2])
"""
# The clock runs for these two steps only: not for starting Python, importing or reading the file.
BASELINE = """
import sys, time, numpy as np, polars as pl
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
texts = pl.read_csv(sys.argv[1]).select(pl.col("title") + " " + pl.col("body")).to_series().to_list()
start = time.perf_counter()
rows = TfidfVectorizer(dtype=np.float32).fit_transform(texts)
counting, seconds = time.perf_counter() - start, []
for width in (256, 100):
    start = time.perf_counter()
    TruncatedSVD(width, random_state=0).fit_transform(rows)
    seconds.append(counting + time.perf_counter() - start)
np.save(sys.argv[2], [*seconds, rows.shape[1]])
"""


def generated_corpus(n_documents=N_DOCUMENTS, seed=0):
    """Titles and bodies drawn from a topic model, in made-up words. Nothing in it is real text.

    Word frequencies follow Zipf's law. A document takes 45% of its words from the whole language, 15% from its field,
    30% from one of that field's topics and 10% from any other topic.
    """
    rng = np.random.default_rng(seed)
    syllables = [first + second for first in "bdfghklmnprstvz" for second in "aeiou"]
    drawn = ("".join(rng.choice(syllables, rng.integers(2, 5))) for _ in range(3 * N_WORDS))
    words = pl.Series(sorted(list(dict.fromkeys(drawn))[:N_WORDS], key=len))

    def zipf(size, count):
        odds = 1 / (np.arange(size) + 2.7)
        return rng.choice(size, count, p=odds / odds.sum())

    themes = np.array([rng.choice(np.arange(300, N_WORDS), 600, replace=False) for _ in range(N_FIELDS + N_TOPICS)])
    topics, others = rng.integers(N_TOPICS, size=(2, n_documents))

    def texts(lengths, shares):
        owner = np.repeat(np.arange(n_documents), lengths)
        source = rng.choice(4, len(owner), p=shares)
        theme = np.choose(source, [0, topics[owner] % N_FIELDS, N_FIELDS + topics[owner], N_FIELDS + others[owner]])
        picks = np.where(source == 0, zipf(N_WORDS, len(owner)), themes[theme, zipf(themes.shape[1], len(owner))])
        tokens = pl.DataFrame({"owner": owner, "word": words.gather(picks)})
        return tokens.group_by("owner", maintain_order=True).agg(pl.col("word").str.join(" "))["word"]

    lengths = 1 + rng.gamma(4, (MEAN_LENGTH - 0.5) / 4, n_documents).astype(int)
    titles = texts(rng.integers(2, 7, n_documents), [0.2, 0.2, 0.6, 0]).str.to_titlecase()
    return pl.DataFrame({"title": titles, "body": texts(lengths, [0.45, 0.15, 0.3, 0.1]), "field": topics % N_FIELDS})


def unit_accuracy(units, classes, is_train):
    """The share of test rows that have the commonest class of their unit's training rows. An empty unit has none."""
    votes = np.zeros((units.max() + 2, classes.max() + 1))
    np.add.at(votes, (units[is_train], classes[is_train]), 1)
    votes[-1] = 0  # of the rows that have no unit
    return np.mean(np.where(votes.any(axis=1), votes.argmax(axis=1), -1)[units[~is_train]] == classes[~is_train])


def banking():
    """Map the training rows at 40x40, and place the test rows with `assign`."""
    from somatlas import SOM, Atlas

    path = TEXTS / "banking77.csv.gz"
    if not path.is_file():
        print(f"skipped, as {path} is missing")
        return
    rows = pl.read_csv(path)
    classes, is_train = np.unique(rows["category"], return_inverse=True)[1], (rows["split"] == "train").to_numpy()
    print(f"BANKING77, {is_train.sum():,} training and {(~is_train).sum():,} test rows, on 40x40", flush=True)
    for label, embed, target in [("TF-IDF", None, 62), ("all-MiniLM-L6-v2", MODEL, 85)]:
        atlas = Atlas(SOM((40, 40)), text="text", embed=embed).fit(rows.filter(is_train).select("text"))
        units = np.empty(len(rows), int)
        units[is_train], units[~is_train] = atlas.rows_["som_unit"], atlas.assign(rows.filter(~is_train))["som_unit"]
        report(f"accuracy in percent, {label}", 100 * unit_accuracy(units, classes, is_train), target)


def bertopic_recipe(texts, vectors, min_cluster_size=10):
    """UMAP, HDBSCAN and class-based TF-IDF, with BERTopic's default settings. Returns the labels and their words."""
    from hdbscan import HDBSCAN
    from scipy.sparse import csr_array
    from sklearn.feature_extraction.text import CountVectorizer
    from umap import UMAP

    points = UMAP(n_neighbors=15, n_components=5, min_dist=0.0, metric="cosine").fit_transform(vectors)
    labels = HDBSCAN(min_cluster_size=min_cluster_size).fit_predict(points)
    members = csr_array((np.ones(len(labels)), (labels + 1, np.arange(len(labels)))))
    counts = (members @ CountVectorizer().fit_transform(texts)).toarray()
    weights = counts / counts.sum(1, keepdims=True).clip(1) * np.log1p(counts.sum(1).mean() / counts.sum(0))
    return labels, np.argsort(-weights, axis=1)[:, :10]


def report_topics(label, classes, labels, target=None):
    """Documents without a class are not scored. Those in no topic count as one more cluster."""
    from sklearn.metrics import adjusted_mutual_info_score

    known = classes.is_not_null().to_numpy()
    score = adjusted_mutual_info_score(classes.drop_nulls(), labels[known])
    note = f"{labels.max() + 1} topics, {np.mean(labels < 0):.1%} of the documents in none"
    report(f"AMI in percent, {label}", 100 * score, target, note=note)


def topics():
    """The default topics against the classes, beside BERTopic's recipe on the same vectors."""
    from somatlas import Atlas

    if not TEXTS.is_dir():
        print(f"skipped, as {TEXTS} is missing")
        return
    news = pl.read_parquet(TEXTS / "reuters21578.parquet")
    classes = news.select(pl.when(pl.col("topics").str.contains("^[^|]+$")).then("topics")).to_series()
    print(f"Reuters-21578, {len(news):,} articles, scored on the {classes.count():,} of one topic", flush=True)
    report_topics("TF-IDF", classes, Atlas(text="body", title="title").fit(news.select("title", "body")).labels_)

    texts, classes = pl.read_csv(TEXTS / "banking77.csv.gz").select("text", "category")
    print(f"BANKING77, all {len(texts):,} rows", flush=True)
    report_topics("TF-IDF", classes, Atlas().fit(texts).labels_, 65)
    vectors = Atlas(embed=MODEL).fit(texts)._corpus.vectors
    start = time.perf_counter()
    labels = Atlas(vectors=vectors).fit(texts).labels_
    seconds = time.perf_counter() - start
    report_topics("all-MiniLM-L6-v2", classes, labels, 82)
    bertopic_recipe(texts[:5000], vectors[:5000])  # compiles its kernels
    start = time.perf_counter()
    labels, _ = bertopic_recipe(texts, vectors)
    peer = time.perf_counter() - start
    report_topics("BERTopic's recipe", classes, labels)
    report_topics("  and its outliers joined", classes, with_noise_joined(vectors, labels))
    labels, _ = bertopic_recipe(texts, vectors, len(texts) // 200)
    report_topics("with clusters of 0.5% or more", classes, labels)
    report_topics("  and its outliers joined", classes, with_noise_joined(vectors, labels))
    report(
        "time over BERTopic's recipe", seconds / peer, 0.2, at_most=True, note=f"{seconds:.1f} s against {peer:.1f} s"
    )


def pdfs(n_files=1000):
    """A folder of PDFs of about six pages, against a plain loop over the same library."""
    import pypdfium2

    from somatlas.io.documents import read_documents

    write_pdf = runpy.run_path(Path(__file__).parents[1] / "tests" / "document_files.py")["write_pdf"]
    corpus = generated_corpus(n_files)
    with tempfile.TemporaryDirectory() as name:
        for number, (title, body, _) in enumerate(corpus.rows()):
            write_pdf(Path(name, f"{number}.pdf"), title, "\n".join([body] * 16))
        start = time.perf_counter()
        for path in Path(name).iterdir():
            "".join(page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(path))
        middle = time.perf_counter()
        read_documents([Path(name)])
        seconds, loop = time.perf_counter() - middle, middle - start
    print(f"{n_files:,} generated PDFs", flush=True)
    report("time over a plain loop", seconds / loop, 0.65, at_most=True, note=f"{seconds:.1f} s against {loop:.1f} s")


def encyclopaedia():
    """The whole command, from CSV to every file, against scikit-learn's TF-IDF and SVD alone."""
    with tempfile.TemporaryDirectory() as name:
        corpus, out, figures = (Path(name, own) for own in ("corpus.csv", "map", "baseline.npy"))
        python("-c", WRITE, Path(__file__).parent, corpus)
        python("-c", BASELINE, corpus, figures)
        wide, narrow, n_words = np.load(figures)
        print(
            f"{N_DOCUMENTS:,} documents generated from a topic model, {n_words:,.0f} different words, "
            f"{corpus.stat().st_size / 1e6:.0f} MB, on {SIDE}x{SIDE}",
            flush=True,
        )
        command = "-m", "somatlas", "map", "--text", "body", "--title", "title", "--out", out
        pl.read_csv(corpus, n_rows=3000).write_csv(Path(name, "start.csv"))
        python(*command, Path(name, "start.csv"))  # compiles the kernels
        seconds, megabytes = python(*command, corpus, "--shape", f"{SIDE}x{SIDE}")
        note = f"{seconds:.1f} s against {wide:.1f} s"
        report("time over TF-IDF and SVD to 256, as here", seconds / wide, 2, at_most=True, note=note)
        report("time over TF-IDF and SVD to 100", seconds / narrow, 2, at_most=True, note=f"against {narrow:.1f} s")
        report("peak memory in GB", megabytes / 1000, 3, at_most=True)
        beside = f"and {sum(file.stat().st_size for file in out.glob('*/*.js')) / 1e6:.0f} MB of texts beside it"
        report("page in MB", (out / "atlas.html").stat().st_size / 1e6, 40, at_most=True, note=beside)
        if program := importlib.util.find_spec("playwright") and shutil.which("chromium"):
            browse(program, out / "atlas.html", pl.read_csv(corpus, n_rows=20)["title"])


def browse(program, path, queries):
    from playwright.sync_api import sync_playwright

    def seconds(action, ready):
        start = time.perf_counter()
        action()
        page.wait_for_selector(ready)
        return time.perf_counter() - start

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"]).new_page()
        report("seconds to open the page", seconds(lambda: page.goto(path.as_uri()), "#map .tag"))
        done = "#workspace[aria-busy=false] .document"
        times = [seconds(lambda query=query: page.fill("#search", query), done) for query in queries]
        report(f"seconds for the slowest of {len(times)} searches", max(times), note=f"median {np.median(times):.2f}")
        report("seconds to read a document", seconds(lambda: page.click(".document"), "#alike li"))


def documents(options):
    """Accuracy and topics on real texts, the time to read PDFs, then time, memory and page size on a large corpus."""
    banking()
    topics()
    pdfs()
    encyclopaedia()
