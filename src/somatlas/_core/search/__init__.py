"""The exact search for each row's nearest units. Start at `dispatch`; docs/search.md derives the error bounds."""
