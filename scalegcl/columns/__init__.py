"""The kinds of column that node tables and edge tables hold: how each is recognised, and how it is read."""
