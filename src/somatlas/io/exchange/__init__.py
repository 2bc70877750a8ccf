"""The files of other SOM programs: SOM_PAK and SOM Toolbox, Databionic ESOM and Somoclu."""
