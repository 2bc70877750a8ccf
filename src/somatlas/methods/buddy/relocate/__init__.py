"""Moving sites to where the demand is: what ``somatlas relocate`` does. The algorithms are in the folder above.

1. estimator.py: `Relocation`, which runs all that follows.
2. inputs.py: reads and checks the two tables, with coordinates.py, which finds and parses their coordinates.
3. tables.py and geojson.py: the result files.
4. view.py, with assets/: the page. wording.py has the sentences that it shares with the terminal.
"""
