"""Moving, adding and closing sites: what ``somatlas relocate`` does. The algorithms are in the folder above.

1. estimator.py: `Relocation`, which runs all that follows.
2. inputs.py: reads and checks the tables, with coordinates.py for their coordinates and travel_times.py for a matrix.
3. planning.py: the two planners, for free moves and for a choice among places.
4. tables.py and geojson.py: the result files.
5. view.py, with basemap.py and assets/: the page. wording.py has the sentences that it shares with the terminal.
"""
