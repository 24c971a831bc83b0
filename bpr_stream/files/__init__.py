"""Reads events, catalogues and lists of ids from files and DataFrames, and writes lists to files.

formats         `open_table`, which opens any of these as a `Table`:
  csv_rows      CSV and TSV
  workbook      .xlsx
  sheets        finds the header of either
  json_rows     JSON lines and arrays
  xml_feed      RSS and Atom feeds
  objects       gives the fields of either as columns
  parquet       Parquet
  frames        pandas, Polars and Arrow
table           the table, and the report of the rows left out
layouts         which columns a table of events, items or ids must have
columns         chooses those columns by their names
text            bytes and lines, gzipped or not
workspace       the temporary folder and DuckDB

event_rows      `to_events`, which checks a table's events
event_files     checks and sorts a set of files of events
frame_events    does so for a DataFrame
messages        reads JSON by the rules for Kafka's messages
folders         finds the files in folders

item_rows       `to_items`, which checks a table's items
catalogue_file  joins their rows, and keeps them as messages
frame_items     does so for a DataFrame
item_columns    finds each field's cells
item_cells      gives them their type, with number_cells and tag_cells
shops           Shopify's and WooCommerce's exports
coverage        how many events are on those items

id_lists        the ids of a `--file`
dates           cells of times
whole_ids       ids that have become floats
csv_cells       keeps an id text in a spreadsheet
list_files      writes lists as Parquet, CSV or JSON lines
"""
