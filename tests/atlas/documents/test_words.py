# ruff: noqa: RUF001
import re
from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from somatlas import SOM, Atlas, SOMClassifier
from somatlas.atlas.documents import neighbors
from somatlas.text import TextVectorizer, latent, tokens
from somatlas.text.languages import detect_languages, stem_words
from somatlas.text.naming import NAME_SEPARATOR, Phrase, name_apart
from somatlas.text.tokens import count_words
from somatlas.text.unspaced import WordCompleter
from somatlas.text.vocabulary import choose_vocabulary


def bags(texts):
    words, _, (matrix,) = count_words([pl.Series(texts, dtype=pl.String)])
    return [{words[int(i)]: row[i] for i in np.flatnonzero(row)} for row in matrix.toarray()]


def test_counts_are_those_of_a_plain_loop_however_the_texts_are_cut(rng, monkeypatch):
    pieces = ["Oil", "oil", "café", "CAFÉ", "x1", "42", "Δέλτα", "нефть", " ", " ", "\n", "-", "_", "'", "🙂"]
    texts = [None, "", *("".join(rng.choice(pieces, rng.integers(12))) for _ in range(200))]
    expected = [Counter(word.lower() for word in re.findall(r"[^\W_]+", text or "")) for text in texts]
    assert bags(texts) == expected
    monkeypatch.setattr(tokens, "_BLOCK_BYTES", 300)
    assert bags(texts) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("人工智能 AI模型，油", "人工 工智 智能 ai 模型 油"),
        ("コーヒーの価格", "コーヒー の 価格"),
        ("น้ำมัน", "น้ํามั ามัน"),
        ("किताबें पढ़ो", "किताबें पढ़ो"),
        ("Ｏｉｌ cafe\u0301 ﬁne soft\u00adware", "oil café fine software"),
        ('&lt;IBM> <br /><a href="x">see</a> https://example.org/a a<b and c>d', "ibm see a b and c d"),
        ("caf&eacute; Z&#252;rich R&D; <FONT size=2>x</FONT><BR> &lt;p&gt;y", "café zürich r d x y"),
        ("\x1b[1;31merror\x1b[0m", "error"),
        ("short " + "f" * 64, "short"),
    ],
)
def test_words_in_any_script(text, words):
    assert {*bags([text])[0]} == {*words.split()}


def test_a_text_has_the_same_words_and_vector_alone_as_among_many(rng):
    pieces = ["Oil", "RATES", "rated", "the", "x1", "f" * 31, "&amp;", "&eacute;", "<b>", "é", "人工智", *"    _-'"]
    texts = ["".join(rng.choice(pieces, rng.integers(9))) for _ in range(150)]
    assert [bags([text])[0] for text in texts] == bags(texts)
    vectorizer = TextVectorizer()
    vectors = vectorizer.fit_transform(texts)
    np.testing.assert_array_equal([vectorizer.transform([text])[0] for text in texts], vectors)


def test_a_name_keeps_its_capitals():
    counts = count_words([pl.Series(["Oil fell. OPEC cut oil. Oil rose in Japan"]), pl.Series(["JAPAN OIL JAPAN"])])
    assert counts.spellings.to_list() == ["cut", "fell", "in", "Japan", "oil", "OPEC", "rose"]


@pytest.mark.parametrize(
    ("language", "families"),
    [
        ("English", "rate rates rated rating, rat rats, plan planned plans, plane, new, news, tax taxes taxed"),
        ("English", "charge charged charging, company companies, loss losses, bus, need needed, ring, agree agreeing"),
        ("German", "kind kinder kindern, preis preise preisen"),
        ("French", "journal journaux, grand grande grandes"),
        ("English", "파일 파일을 파일에서, 국가 국가가"),
        ("Russian", "книга книги книгами, нефть нефти"),
    ],
)
def test_the_forms_of_a_word_share_a_stem_and_other_words_do_not(language, families):
    stems = [set(stem_words(pl.Series(family.split()), [language])) for family in families.split(",")]
    assert [len(own) for own in stems] == [1] * len(stems)
    assert len(set.union(*stems)) == len(stems)


@pytest.mark.parametrize(
    ("text", "languages"),
    [
        ("the men die in the war and that was the end of it", ["English"]),
        ("die Männer sind in der Stadt und es war nicht das Ende", ["German"]),
        ("the end of the day and of the year; il est dans la ville avec une amie", ["English", "French"]),
        ("το αρχείο δεν είναι στη θέση του", ["Greek"]),
        ("це не файл, а каталог, який є у мережі", ["Ukrainian"]),
        ("kissa istuu matolla", []),
    ],
)
def test_only_the_languages_that_are_there_lose_their_function_words(text, languages):
    counts = count_words([pl.Series([text])])
    assert detect_languages(counts.words, counts.uses()) == languages


def test_a_stop_word_takes_its_forms_with_it():
    words, _, (counts,) = count_words([pl.Series(["The Banks and the bank cut 15 rates", "人工智能"])])
    assert choose_vocabulary(words, counts, ["BANKING", "人工智"]).stems.to_list() == ["cut", "rate", "智能"]


def test_weights_and_axes_are_scikit_learns(texts):
    words, _, (counts,) = count_words([texts(200)["body"]])
    vocabulary = choose_vocabulary(words, counts)
    (terms,) = vocabulary.count(tokens.Counts(words, words, [counts]))
    space = latent.fit_latent_space(vocabulary, terms, 0)
    expected = TfidfTransformer(sublinear_tf=True).fit_transform(terms.toarray()).toarray()
    np.testing.assert_allclose(space.project(terms), expected @ space.axes, atol=1e-5)
    best = np.square(np.linalg.svd(expected, compute_uv=False)[: space.width]).sum()
    assert np.square(space.project(terms)).sum() > 0.97 * best


LANGUAGES = {
    "Chinese": ("", ["人工智能 算法 芯片 机器人 软件", "足球 比赛 球员 教练 冠军"], "的 我们 了 今天 ，"),
    "Japanese": ("", ["コーヒー 紅茶 砂糖 牛乳 喫茶店", "新幹線 切符 列車 ホーム 線路"], "の は を です 。"),
    "Thai": ("", ["ฟุตบอล นักเตะ สนาม ประตู แชมป์", "อาหาร ข้าวผัด ร้าน เผ็ด มะนาว"], "และ ที่ ของ ใน"),
    "Russian": (" ", ["нефть баррель скважина бензин труба", "пшеница урожай зерно поле фермер"], "и в не на"),
    "Korean": (" ", ["축구 경기 선수 감독 우승", "커피 설탕 우유 카페 원두"], "있습니다 합니다 오늘은 오늘의"),
    "Arabic": (" ", ["نفط برميل وقود مصفاة أنبوب", "قمح حصاد مزرعة شعير حبوب"], "في من على"),
}


@pytest.mark.parametrize("language", LANGUAGES)
def test_topics_are_found_and_named_in_other_languages(language, rng):
    joint, topics, fillers = LANGUAGES[language]
    documents = [joint.join(rng.choice(f"{topics[i % 2]} {fillers}".split(), 16)) for i in range(120)]
    atlas = Atlas(n_clusters=2).fit(documents)
    assert len({*zip(atlas.labels_, np.arange(120) % 2, strict=True)}) == 2
    for i, topic in enumerate(topics):
        named = atlas.clusters_["description"][int(atlas.labels_[i])].split(", ")
        assert len({*named} & {*topic.split()}) >= 3
        assert (atlas.search(topic.split()[0])["som_index"] % 2 == i).all()


def test_a_word_shorter_than_the_groups_of_letters_is_found():
    atlas = Atlas().fit(["我的猫很可爱", "小猫在睡觉", "石油价格上涨", "ราคาน้ำมันดิบ"])
    assert sorted(atlas.search("猫")["som_index"]) == [0, 1]
    assert atlas.search("น้ำ")["som_index"].to_list() == [3]


def test_the_best_few_are_the_first_of_all_and_equals_keep_their_order():
    atlas = Atlas().fit(["oil price", "wheat harvest", "oil", "oil price", "oil price", "late harvest"])
    assert [atlas.search("oil price \ud800", k)["som_index"].to_list() for k in (2, 4)] == [[0, 3], [0, 3, 4, 2]]
    with pytest.raises(ValueError, match="There are no documents"):
        atlas.assign([])


def test_a_name_has_one_form_of_a_word_and_thai_as_it_is_typed(rng):
    topics = ["soubor souboru souborem disk", "tiskárna papír barva"]
    atlas = Atlas(n_clusters=2).fit([" ".join(rng.choice(topics[i % 2].split(), 9)) for i in range(40)])
    assert atlas.clusters_["description"][int(atlas.labels_[0])].count("soubor") == 1
    assert WordCompleter(pl.Series(["น้ำมัน"] * 3), 1).complete("ามัน") == "น้ำมัน"


def test_the_vectorizer_gives_the_atlas_s_vectors_and_fits_a_pipeline(texts):
    frame = texts(120)
    vectorizer = TextVectorizer("sharks")
    vectors = vectorizer.fit_transform(frame["body"])
    np.testing.assert_array_equal(vectors, Atlas(text="body", stop_words="sharks").fit(frame)._corpus.vectors)
    np.testing.assert_array_equal(vectorizer.transform([frame["body"][3], None]), [vectors[3], 0 * vectors[3]])
    assert (vectorizer.languages_, "shark" in vectorizer.terms_) == (("English",), False)
    pipeline = make_pipeline(TextVectorizer(), SOMClassifier(SOM((4, 4), metric="cosine", random_state=0)))
    assert cross_val_score(pipeline, frame["body"].to_list(), frame["topic"].to_list(), cv=2).min() > 0.95
    for wrong in ("one text", frame):
        with pytest.raises(ValueError, match="list or series of strings"):
            vectorizer.transform(wrong)
    for wrong in ([b"bytes"], [["split", "words"]]):
        with pytest.raises(ValueError, match="must hold texts, but the one at index 0"):
            vectorizer.transform(wrong)


def test_neighbours_never_share_a_name(rng):
    for _ in range(30):
        phrases = [[Phrase(f"w{term}", 1 / (1 + i)) for i, term in enumerate(rng.permutation(5))] for _ in range(12)]
        touching = np.triu(rng.random((12, 12)) < 0.4, 1)
        names = name_apart(phrases, csr_array(touching | touching.T), 2)
        assert all(
            not names[i] or {*names[i].split(NAME_SEPARATOR)} != {*names[j].split(NAME_SEPARATOR)}
            for i, j in np.argwhere(touching)
        )
        assert sum(map(bool, names)) > 8


def test_a_word_goes_to_the_set_that_it_suits_best():
    weak, strong = [Phrase("oil", 2), Phrase("gas", 1)], [Phrase("oil", 3), Phrase("rig", 2.5)]
    assert name_apart([weak, strong], None, 1) == ["gas", "oil"]
    assert name_apart([weak, strong], None, 1, above=["", "oil"]) == ["oil", "rig"]


@pytest.mark.parametrize(("candidates", "recall"), [(10**6, 1), (200, 0.9)])
def test_documents_alike_are_the_nearest(rng, monkeypatch, candidates, recall):
    for name, value in {"_MIN_CANDIDATES": candidates, "_MAX_PAIRS": 0, "_GROUP": 32}.items():
        monkeypatch.setattr(neighbors, name, value)
    codebook, units = rng.normal(size=(60, 16)), np.sort(rng.integers(60, size=900))
    vectors = latent.normalize_rows(
        np.r_[codebook[units] + 0.4 * rng.normal(size=(900, 16)), np.zeros((2, 16))].astype("f4")
    )
    found, _ = neighbors.find_most_alike(vectors, np.r_[units, -1, -1], codebook)
    cosines = vectors[:900] @ vectors[:900].T - 9 * np.eye(900)
    nearest = np.argsort(-cosines, axis=1)[:, : neighbors.N_ALIKE]
    assert np.mean([np.isin(own, best) for own, best in zip(found, nearest, strict=False)]) >= recall
    assert (found[900:] == -1).all()


def test_a_group_of_letters_is_completed_only_on_the_word_of_enough_texts():
    texts = pl.Series(["新人工智能好", "旧人工智能差", "人工智能", "秘密计划。秘密计划。秘密计划"])
    assert [WordCompleter(texts, 1).complete(group) for group in ("工智", "智能", "密计", "没有")] == [
        "人工智能",
        "人工智能",
        "密计",
        "没有",
    ]
    assert WordCompleter(texts, 10).complete("工智") == "工智"
