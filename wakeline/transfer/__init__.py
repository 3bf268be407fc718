"""Imports and exports entities as JSON, JSON Lines or CSV files. Start with `importing.py` or `exporting.py`.

An import gets its records from `source.py`, which parses the file with `csv_records.py` or `json_records.py`.
`values.py` then converts each value to the type that `fields.py` says the entity class expects.
"""
