"""Maps whose units carry class labels or regression targets."""
