"""Looks for text in everything that Redis holds."""


def keys_holding(client, *texts):
    """By the keys' dumps, which also hold what a Stream has trimmed but not yet freed."""
    client.config_set("rdbcompression", "no")
    dumps = {key: key + (client.dump(key) or b"") for key in client.scan_iter(count=1000)}
    return {key for key, dump in dumps.items() if any(text.encode() in dump for text in texts)}
