"""The cognitive map of Drakopoulos, Kanavos, Mylonas and Pintelas: an online map with fuzzy cluster membership.

Read the files in this order.

- ``estimator.py``: `CognitiveMap`. It trains as `OnlineSOM` does, with a kernel that never shrinks, and then makes
  some units the centres of clusters, and matches those to classes.
- ``measures.py``: the formulas of the paper's measures and operation counts.
- ``tableau.py``: the centres set out in a small square, and its score for Myers-Briggs types.
- ``study/``: `Study`, which compares the paper's 36 configurations on labelled texts.

Any map takes the paper's tensor distance, so that lies in ``_core/search``, and its text attributes in ``text/style``.
"""
