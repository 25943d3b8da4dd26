"""Locate and fetch input data: files, archives, public data sets, databases and SQL queries."""
