"""Reading a thread's log from the store, and appending to it.

Start with `thread_log.py`, through which every append goes. `turn_writer.py` buffers the records of a running turn, and
`indexes.py` derives the documents that are written together with the records.
"""
