"""docs/numerics.md and docs/formats.md in NumPy, written from those pages without sight of the engine.

It shares no code with Eadem or with the other tests, so that its agreeing with conformance/ shows that the
pages suffice. It leaves out what has no example there, such as a family's other kind of file and
failing requests, and also constraints.
"""
