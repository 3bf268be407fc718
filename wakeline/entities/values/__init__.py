"""The two forms of an entity, the editable object and the immutable node, and ways to walk a tree of nodes.

Start with `entity.py` for objects and `node.py` for nodes.
"""
