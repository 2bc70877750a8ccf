"""The Neural N-Tree: clusters as the leaves of a binary tree that its user can read and edit.

Every node has a vector; a leaf's is its cluster's centroid, and an inner node is called a *fork*. Read in this order:

1. estimator.py: `NeuralNTree`, with its training and its edits.
2. structure.py: the immutable tree, and the order in which centroids become its leaves.
3. rows.py: the user's rows under a metric: their leaves, inertia and means.
4. nearest_leaf.py: the default rule, whose starts online_kmeans.py trains. descent.py: the published rule.
5. edits.py: what an edit reports, the versions kept for undoing, and the algorithms of splitting and teaching.
6. explanation.py: a row's path, with the features that decide each fork. plot.py: the picture.
7. atlas/: the workflow behind ``somatlas tree``, for whole tables.
"""
