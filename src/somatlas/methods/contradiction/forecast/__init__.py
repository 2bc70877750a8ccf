"""What `somatlas forecast` does: a column in time order, the models that predict it, and their page."""
