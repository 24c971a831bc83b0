"""The server, which follows the model in Redis and answers queries over HTTP. It writes nothing.

requirements  what it needs of the installation and the settings
copies        its copy of every shard, and the lock between a query and an update
follower      keeps one shard's copy up to date
warm_up       compiles the kernels before the first query
bodies        what a request may hold
answering     ranks the queries, several at once where it can
app, openapi  the routes, and their description
http          the port, and the worker that answers on it
"""
