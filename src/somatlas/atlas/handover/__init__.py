"""What lets any partition of a table be used elsewhere: short rules, an SQL query, and a check for drift."""
