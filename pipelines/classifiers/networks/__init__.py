"""The built-in networks. Each maps (batch, points, channels) clouds to (batch, classes) logits.

The attribute names of the modules are the keys of stored weights, and the order in which layers are created
determines their initial values. Neither may change.
"""
