"""The loops of the roles, and the wiring that runs them in one process."""
