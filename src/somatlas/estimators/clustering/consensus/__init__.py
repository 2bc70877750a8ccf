"""The default clustering: groups that random halves of the rows agree on, and segments where there are none.

`fit` has the steps in their order, and docs/clustering.md explains them.

=============  ============================================================================"""
