"""The review pages. Each route calls functions of the JSON API and renders a template.

The forms on the pages post to the API too, through `static/app.js`. A route that returns a
"fragment" renders only a piece of HTML, which that script inserts into the open page.
"""
