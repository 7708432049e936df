"""`skewlight.connect`: a database's predictions, records and alerts as data frames."""
