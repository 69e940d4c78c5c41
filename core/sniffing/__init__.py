"""Works out how a text file was saved: its encoding, format and CSV dialect."""
