"""Reads events from CSV, JSON lines and Parquet files.

event_files     opens, checks and sorts a set of files
folders         finds the files in folders
text            reads bytes and lines, gzipped or not, and files of ids
rows            the interface that every format implements, and the checks of rows
columns         chooses the user, item, type and time columns
csv_source      CSV and TSV
json_source     JSON lines
parquet_source  Parquet
dates           parses time cells
"""
