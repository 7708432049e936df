"""What the review pages and the report share: one stylesheet, number formats and SVG charts."""
