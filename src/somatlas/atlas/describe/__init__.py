"""What sets the parts of any partition of the rows apart, in figures and in words."""
