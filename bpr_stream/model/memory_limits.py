"""Reads the system's limits on this process's addresses, and explains an allocation that failed."""

import sys


def address_limit_bytes() -> int | None:
    """The lower of `ulimit -v` and `ulimit -d`, which both count memory that is reserved but untouched."""
    if sys.platform == "win32":
        return None
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=None)


def out_of_memory_text(error: MemoryError) -> str:
    cause = f"Out of memory: {str(error).rstrip('.')}." if str(error) else "Out of memory."
    smaller = "or lower limits.max_users and limits.max_items"
    limit_bytes = address_limit_bytes()
    if limit_bytes is None:
        return f"{cause} Give this process more memory, {smaller}."
    return (
        f"{cause} `ulimit -v` or `ulimit -d` holds this process to {limit_bytes // 2**20:,} MiB of addresses, "
        f"of which it needs far more than of memory. Raise that limit, {smaller}."
    )
