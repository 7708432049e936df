"""Turns the logs that model servers already write into prediction events.

Start with `translator.py`. It takes each message through these steps:

1. `exchanges.py` finds the request or the response in it, and `payloads.py` decodes their bytes.
2. `pairing.py` joins a request to its response, if they were logged apart.
3. `bodies.py` reads the features in the request.
4. `served_answers.py` reads the predictions in the response.

Messages that already hold one prediction each need only `avro.py` or `mapping.py`.
"""
