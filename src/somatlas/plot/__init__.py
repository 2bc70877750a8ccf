"""Pictures of a map, drawn with matplotlib, which is imported when the first of them is asked for.

Every function takes ``ax=`` and returns what it drew. Row 0 is at the top, and the axes' coordinates are those of
the map's ``transform``, so more can be drawn on top.

Examples
--------
>>> from sklearn.datasets import load_iris
>>> from somatlas import SOM, plot
>>> X, y = load_iris(return_X_y=True)
>>> som = SOM(random_state=0).fit(X)
>>> plot.u_matrix(som).figure.savefig("u-matrix.png")
>>> plot.trajectory(som, X[:20], ax=plot.labels(som, y, title="Species").ax)
<Drawing 'Species'>
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
