"""The on-disk format of an index, and all SQL.

Other packages open a `Transaction` on a `Database` and use its tables. They get no connection.
"""
