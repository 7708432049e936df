"""The principal reasons for a decision, in words for the person whom it concerns."""
