"""The two long-running services.

process       starts the services of one process
service       what both share: taking over, standing by, and riding out an outage
supervisor    one service for each shard
trainer/, reader/       the services themselves
monitoring, compiling   the HTTP routes, and the log line and prompt stop while kernels compile
"""
