"""`fit` and what it runs on: batches, the compiled loop, strategies, Muon and callbacks.

Nothing here knows of tables, pictures or run folders.
"""
