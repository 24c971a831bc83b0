"""The console's screens. A handler takes the `Shop` and the request's fields, and returns a `Page` or a `Redirect`."""
