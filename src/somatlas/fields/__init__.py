"""Fields of work with files and habits of their own: each is a thin layer of readers, defaults and views on Atlas."""
