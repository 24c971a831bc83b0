"""Prints a user's items, one a line: python read_list.py server|cluster URL USER"""

import json
import sys

from redis import Redis, RedisCluster


def from_server(client, user):
    return first_list(client.mget(f"bpr:user:{user}", "bpr:trending"))


def from_cluster(client, user):
    """The two keys are in different slots, so one MGET would be refused."""
    return first_list(client.pipeline().get(f"bpr:user:{user}").get("bpr:trending").execute())


def first_list(values):
    return next((json.loads(value)["items"] for value in values if value), [])


if __name__ == "__main__":
    mode, url, user = sys.argv[1:]
    kind, read = (RedisCluster, from_cluster) if mode == "cluster" else (Redis, from_server)
    with kind.from_url(url) as client:
        for item in read(client, user):
            print(item)
