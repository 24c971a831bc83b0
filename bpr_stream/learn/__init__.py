"""Learns a model's factors from its events.

learner       what the two kinds of learner share
reservoir     the events that are kept for replay
context, context_sgd    the kind `context`: drawing an example, and its gradient step
sequence      its replay for long histories, in blocks, which also trains the network
blend_weights the blend: its examples, and the gradient of their scores
newton, layer_sgd       the steps of the blend's linear part, and of its hidden layer
ring_index    finding a user's entries in the reservoir when two ids merge
mf, mf_sgd    the kind `mf`: drawing triples, and their gradient steps
"""
