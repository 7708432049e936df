"""The plain types that all other packages share: features, rows, outputs, times and errors.

Nothing here opens a file or a connection, or imports a machine learning framework.
"""
