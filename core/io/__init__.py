"""Reads data files into typed Arrow tables. Start at `source.py`, which joins the others.

`files.py` lists the input, `formats/` reads each file, and `column_types/` infers and converts the
types. `databases/` first copies a database's rows into files. `users/` spells, hashes and records
user ids, and `shuffle.py` brings each user's rows together.
"""
