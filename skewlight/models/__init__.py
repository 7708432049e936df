"""Loading models, and putting them into the form that explainers work on.

`format.py` says what a model format is, and `registry.py` finds the formats. `recognition.py`
tells the format of a user's model, and `loading.py` opens the model. Each built-in format has a
subfolder with at least three modules:

- `format` recognises the format's files and loads the other two.
- `adapter` rewrites the model for the explainers, so that they can use its trees or gradients.
- `untouched` calls the model as its own library does. Registration checks the adapter against it.
"""
