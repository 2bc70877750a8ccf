"""An Atlas as the plain data of its page."""
