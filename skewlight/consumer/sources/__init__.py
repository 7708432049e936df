"""The sources that messages come from: files, Kafka, HTTP, and the rejects of earlier runs.

`base.py` has the interface that all of them implement.
"""
