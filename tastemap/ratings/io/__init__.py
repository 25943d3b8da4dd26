"""Reading ratings, in four stages. Each stage imports only from the earlier ones.

sources   where the data is: files, archives, databases and SQL queries
formats   text, workbooks, JSON, Parquet and DataFrames, each as a `RawTable`
schema    the role of each column and the format of its values, as a `Schema`
parsing   the table and its schema, as `Ratings`

`values` parses single cells for all stages, and `reading` runs them in order.
"""
