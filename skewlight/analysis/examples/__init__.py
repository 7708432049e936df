"""Finding the rows that resemble, or stand for, other rows."""
