"""Run folders that earlier releases wrote: format 1 (version 0.1.0) and format 2 (version 0.2.0).

Reading one changes nothing in it. If an unfinished one trains on, it goes on from its stored weights and settings under
today's trainer, and its files are replaced one by one with today's, so a stop at any moment loses nothing.
"""
