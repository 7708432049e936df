"""The alert on a ratio of decision rates between the groups of a protected column."""
