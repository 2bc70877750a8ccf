"""Moving sites to where the demand is: what `somatlas relocate` does."""
