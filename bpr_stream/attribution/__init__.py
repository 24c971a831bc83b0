"""Counts what each row of a site earns. A row is named by its `list_id`, as in the messages.

figures      each row's views, clicks, orders and revenue, by day
open_clicks  each person's recent clicks and orders
counter      credits a sale to the last click before it
report       puts the shards' figures together
reach        says which items the published lists hold
page         renders a report as HTML
"""
