"""Analyses that go beyond attributions, for models of tables.

- `decision/` answers questions about one prediction: counterfactuals, anchors and LIME.
- `examples/` finds similar records, and summarises a review queue.
- `challenger/` compares another version with the champion, on the ledger.
- `impact/` diagnoses a break, and lists the decisions that it changed.
- `model/` measures what a model does over many rows.
- `report/` gathers those measurements into the model report.
- `requested/` explains any decision on request, and gives its reasons in words.
- `notebook/` gives the database's contents as data frames.
- `inputs/` describes a model's inputs, which all of the analyses vary.

The modules beside these folders serve several of them. They read the audit log, put results into
words, and answer the questions that the web pages send to workers.
"""
