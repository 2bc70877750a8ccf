"""The default clustering: groups that random halves of the rows agree on, and segments where there are none.

`fit` has the steps in their order, and docs/clustering.md explains them.

=============  ===================================================================================
`sample`       draws the rows to work on
`space`        turns them into points, whatever the metric, and keeps categories from making gaps
`neighbors`    finds each point's nearest others
`graph`        links neighbouring points, and merges them into a hierarchy
`votes`        does that for random halves, and measures their `agreement`
`reference`    makes similar data without groups, and tests the points against it
`groups`       chooses the steadiest resolution, and forms the votes' consensus
`cells`        merges the groups that a map cannot keep apart
`segments`     divides a continuum by k-means
`partition`    decides between the two, for all the rows and for each large group
`communities`  stands in for `partition` where the rows are documents
`louvain`      finds a graph's communities at one resolution
`regions`      trains the map again, if the clusters lie scattered on it
`lvq`          moves the map's units, so that their cells follow the borders
`nesting`      makes one hierarchy of the units, in which the clusters are a level
=============  ===================================================================================
"""
