"""Reads events and catalogues from CSV, JSON lines and Parquet files, and writes lists to them.

event_files     opens, checks and sorts a set of files of events
catalogue_file  opens and checks a file of items
item_sources    each format's rows as an id and fields
item_cells      gives a field's text cells their type
folders         finds the files in folders
text            reads bytes and lines, gzipped or not, and files of ids
rows            the interface that every format implements, and the checks of rows
frames          reads events from a DataFrame in the same way
csv_cells       keeps an id text in a spreadsheet
list_files      writes lists as Parquet, CSV or JSON lines
columns         chooses the user, item, type, time and market columns
csv_source      CSV and TSV
json_source     JSON lines
parquet_source  Parquet
dates           parses time cells
"""
