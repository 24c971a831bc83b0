"""Turns messages into events, for Kafka and files alike.

mapper       takes a batch of Kafka records through the steps below
decoding     parses JSON, within limits on size and depth
registry     decodes records that name a schema in a registry
avro         reads Avro values
extract      finds the events and identity merges in decoded messages
paths        looks up paths such as products[*].id
values       checks ids, event types and timestamps
times        reads written dates, and spots misread times
erasures     drops the events of erased users
overlap      drops the events that a backfill had
duplicates   drops a message that is sent again
revenue      reads the values of sales and refunds
list_acts    finds the views and clicks that name a row, and the sales
accounts     finds the account that an alias stands for
mistyped     notices a weight whose type is misspelled
selection    weighs events by type, and drops ignored ones
items        finds an item's id and fields in a message
fields       checks an item's fields, and gives them their types
item_mapper  takes a batch of the catalogue's records through those two
debezium     takes a table's row out of a change event
control      encodes and decodes control messages
"""
