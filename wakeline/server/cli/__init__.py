"""The `wakeline` command line.

Start reading at `main.py`, which declares every command and its flags. The other modules do the commands' work.
"""
