"""The JSON API. The routes of the review pages call these same functions.

A route's docstring is published in the OpenAPI document, and its function's name becomes part of
the operation id there. Renaming a route's function therefore changes generated clients.
"""
