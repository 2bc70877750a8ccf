"""`somatlas study`: the paper's 36 configurations of the cognitive map, compared on labelled texts.

- ``design.py``: which maps are trained, and what is recorded of each.
- ``corpus.py``: cleans and deduplicates the texts, and draws balanced training and test sets.
- ``experiment.py``: trains and scores the maps in threads, with a log from which an interrupted study resumes.
- ``results.py``: the records as tables, paired comparisons and findings in words.
- ``figures.py`` and ``page.py``: the page.
- ``estimator.py``: `Study`, which calls these in that order, and classifies new texts with the map that it keeps.
"""
