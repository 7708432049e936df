"""The worker role, which runs users' models.

A worker claims pending records, explains them and stores the explanations (`worker`). It also
answers the questions that people ask through the web pages and the API (`questions`).
"""
