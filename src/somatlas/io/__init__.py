"""Files in and out: tables and the model archive."""
